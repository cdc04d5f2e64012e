from benchmarks.drill import run_drill


async def test_each_path_of_revocation_silences_a_bot(site):
    report = await run_drill("revocation", site, small=True)
    assert report.failures == []
