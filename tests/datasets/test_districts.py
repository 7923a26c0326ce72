import pytest

import splitgeo as sg


@pytest.mark.parametrize("district_count", [1, 2, 12, 300])
def test_districts_tile_the_landscape(district_count):
    districts = sg.datasets.make_districts(district_count)
    assert districts.index.nunique() == district_count
    assert districts.area.sum() == pytest.approx(100_000**2)
    plots = sg.datasets.make_forest(200)
    assert sorted(plots.sjoin(districts).index) == list(plots.index)
