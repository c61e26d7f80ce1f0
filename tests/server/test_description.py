import weakref

from fmserve.server.http.model_info import describe
from tests import plain


def test_a_description_is_made_once_and_keeps_no_replaced_model_mapped():
    model, other = plain.make_model(0), plain.make_model(1)
    assert describe(model) is describe(model)
    assert [describe(one).version for one in (model, other)] == [model.version, other.version]
    reference = weakref.ref(model)
    del model
    assert reference() is None
