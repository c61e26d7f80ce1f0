"""The made-up models' fields: where each is in a request, and how its values are written."""

import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A prime above any field's size, so multiplying by it permutes a field's rows, and 32-bit numbers too.
SCATTER = 2_654_435_761
_UUID_SCATTER = 0x9E3779B97F4A7C15F39CC0605CEDC835
_WORDS = ("io", "web", "sport", "android", "entertainment")
_CITIES = ("São Paulo", "Zürich", "北京", "Kraków", "Москва")

Numbers = NDArray[np.int64]
Writer = Callable[[Numbers], list[Any]]  # Gives each number a value of its own.


def hex_digits(numbers: Numbers) -> NDArray[np.bytes_]:
    """Eight for each number, as in Criteo's and Avazu's logs."""
    digits = ((numbers + 1) * SCATTER).astype(">u4").tobytes().hex().encode()
    return np.frombuffer(digits, "S8").reshape(numbers.shape)


def hashes(numbers: Numbers) -> list[str]:
    return hex_digits(numbers).astype(str).tolist()


def integers(numbers: Numbers) -> list[int]:
    return numbers.tolist()


def words(numbers: Numbers) -> list[str]:
    return [f"{_WORDS[number % 5]}-{number // 5}" for number in numbers.tolist()]


def cities(numbers: Numbers) -> list[str]:
    return [f"{_CITIES[number % 5]} {number // 5}" for number in numbers.tolist()]


def urls(numbers: Numbers) -> list[str]:
    return [f"https://www.site{n % 997}.example/{_WORDS[n % 5]}/page?id={n}" for n in numbers.tolist()]


def uuids(numbers: Numbers) -> list[str]:
    return [str(uuid.UUID(int=number * _UUID_SCATTER % 2**128)) for number in numbers.tolist()]


def floats(numbers: Numbers) -> list[float]:
    """Each is somewhere between its number and the next, with all of a float's digits. A model puts them in buckets."""
    return (numbers + np.random.default_rng(0).uniform(0.001, 0.999, len(numbers))).tolist()


def lists(numbers: Numbers) -> list[list[str]]:
    return [[f"IAB{(number + step) % 26}" for step in range(1 + number % 4)] for number in numbers.tolist()]


class Field(NamedTuple):
    path: str  # Keys with dots between them. `imp[]` is a list of one object.
    write: Writer = hashes
    optional: bool = False

    @property
    def name(self) -> str:
        return self.path.replace("[]", "")

    @property
    def steps(self) -> list[str | int]:
        """The keys and indices that lead from a row to the value."""
        return [step or 0 for step in self.path.replace("[]", ".").split(".")]


def plain_fields(count: int) -> tuple[Field, ...]:
    return tuple(Field(f"f{index}") for index in range(count))


def _fields(write: Writer, paths: str) -> list[Field]:
    return [Field(path, write) for path in paths.split()]


# The 30 fields of a context and then the 9 of an ad, each side from the fewest values to the most.
OPENRTB = (
    *_fields(integers, "imp[].banner.pos device.devicetype device.connectiontype"),
    *_fields(floats, "imp[].bidfloor device.geo.lat device.geo.lon"),
    *_fields(words, "device.os"),
    *_fields(integers, "user.yob imp[].banner.w imp[].banner.h"),
    *_fields(words, "device.geo.country device.language device.make"),
    *_fields(integers, "device.ppi device.pxratio"),
    *_fields(words, "device.geo.region device.model"),
    *_fields(integers, "device.geo.metro"),
    *_fields(cities, "device.geo.city"),
    *_fields(integers, "site.publisher.seller device.carrier site.content.episode site.id"),
    *_fields(words, "site.domain"),
    *_fields(integers, "device.geo.zip imp[].tagid"),
    *_fields(urls, "site.ref site.page"),
    *_fields(hashes, "user.buyeruid"),
    *_fields(uuids, "device.ifa"),
    Field("format", words),
    Field("price", floats),
    Field("cat", integers),
    Field("dealid", words, optional=True),
    Field("ext.brand", integers),
    Field("landing", urls),
    Field("cid", integers),
    Field("ext.segment", integers, optional=True),
    Field("crid", integers),
)
FLAT = tuple(field._replace(path=field.path.rpartition(".")[2]) for field in OPENRTB)

# The 60 other fields of an OpenRTB request, which no model here has.
OPENRTB_UNUSED = (
    *_fields(uuids, "id source.tid user.id site.content.id"),
    *_fields(integers, "at tmax test allimps source.fd regs.coppa regs.ext.gdpr imp[].id imp[].instl imp[].secure"),
    *_fields(integers, "imp[].exp imp[].clickbrowser imp[].banner.topframe imp[].pmp.private_auction site.mobile"),
    *_fields(integers, "site.privacypolicy site.content.livestream device.dnt device.lmt device.js device.w device.h"),
    *_fields(integers, "device.geo.type device.geo.accuracy device.geo.utcoffset"),
    *_fields(words, "imp[].bidfloorcur imp[].displaymanager imp[].displaymanagerver imp[].banner.id site.name"),
    *_fields(words, "site.publisher.name site.publisher.domain site.content.language site.keywords device.osv"),
    *_fields(words, "device.hwv device.mccmnc user.gender regs.ext.us_privacy"),
    *_fields(hashes, "device.ip device.didmd5 source.pchain"),
    *_fields(cities, "site.content.title site.search"),
    *_fields(urls, "device.ua site.content.url user.ext.consent"),
    *_fields(floats, "imp[].ext.viewability"),
    *_fields(lists, "cur bcat badv wlang site.cat site.pagecat imp[].banner.mimes imp[].banner.battr"),
)
