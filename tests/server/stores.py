"""Changes to a store that go round the commands' guards, as a race or another release's publisher could."""

import io

from fmserve.store import open_store


def bytes_of(container):
    container.write(buffer := io.BytesIO())
    return buffer.getvalue()


def put(versioned, store, **options):
    """Publish a model or a catalog to an open store."""
    return store.publish(io.BytesIO(bytes_of(versioned.container)), versioned.version, **options)


def put_live(model, location, name="default"):
    with open_store(str(location), "models", name) as store:
        assert put(model, store).live
