import pytest

from dsgp.approximations.vecchia import tiling


@pytest.fixture
def small_tiles(monkeypatch):
    """Makes a few thousand rows a large problem: many tiles, sorted on disk."""
    monkeypatch.setattr(tiling, "_TILE_ROWS", 300)
    monkeypatch.setattr(tiling, "_MEMORY_ROWS", 1500)
    monkeypatch.setattr(tiling, "_TILES_A_BUCKET", 3)
