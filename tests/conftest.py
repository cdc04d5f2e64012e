from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.services", "tests.support.platform"]

# Seeded, so that a failure repeats; without deadlines, so that a busy machine causes none.
settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
