"""What has been restricted since a cursor: the lease path of revocation."""

from operator import itemgetter

from sqlalchemy import Connection

from shardline.registry import applications, installations, restrictions
from shardline.schemas.records import RegistryEntry

PAGE = 2000


def changes_since(db: Connection, cursor: int) -> tuple[list[RegistryEntry], int]:
    latest = restrictions.latest(db)
    if latest == cursor:
        return [], cursor
    if latest < cursor:  # the database was restored from a backup
        cursor = 0
    found = applications.restricted(db, cursor, PAGE) + installations.restricted(db, cursor, PAGE)
    page = sorted(found, key=itemgetter(0))[:PAGE]
    # Above `latest`, the second query may have seen past a change that the first did not see.
    reached = min(latest, page[-1][0]) if len(page) == PAGE else latest
    return [entry for _, entry in page], reached
