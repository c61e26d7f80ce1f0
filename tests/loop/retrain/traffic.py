"""Made-up traffic with known click rates, as replicas log it and a tracker writes it down."""

from dataclasses import dataclass

import numpy as np

import fmserve
from fmserve.store import open_store
from tests.prediction_logs import prediction, write_events, write_predictions

HOUR = 3600
START = 1_767_225_600  # The first moment of 2026.
WAIT = "30m"
AD_RATES = np.array([0.10, 0.15, 0.2, 0.25, 0.25, 0.3, 0.35, 0.4])
SITE_FACTORS = np.array([0.8, 1.0, 1.2])
EVERY_PAIR = [{"ad": ad, "site": site} for ad in range(len(AD_RATES)) for site in range(len(SITE_FACTORS))]


def swing(seconds):
    """Twofold from trough to peak, which is at six o'clock. No field tells the model the time."""
    return 2 ** (0.5 * np.sin(2 * np.pi * seconds / (24 * HOUR)))


def first_model(factor=1.0, **options):
    """It knows the ads but not the sites, and is off by `factor`."""
    rates = factor * AD_RATES
    w = [*np.log(rates / (1 - rates)), *np.zeros(len(SITE_FACTORS))]
    names = [*(f"ad={ad}" for ad in range(len(AD_RATES))), *(f"site={site}" for site in range(len(SITE_FACTORS)))]
    return fmserve.Model.build(0, w, np.zeros((len(w), 0)), names, **options)


@dataclass
class Hour:
    """A column for each fact about an hour's impressions. Times are seconds since START."""

    ids: np.ndarray
    times: np.ndarray
    units: np.ndarray
    ads: np.ndarray
    sites: np.ndarray
    is_logged: np.ndarray
    luck: np.ndarray  # An impression is clicked if this is below its rate, so a lower rate only takes clicks away.
    rates: np.ndarray
    delays: np.ndarray

    @classmethod
    def draw(cls, number, count, seed=0, log_share=1.0):
        random = np.random.default_rng([seed, number])
        times = np.sort(random.integers(number * HOUR * 1000, (number + 1) * HOUR * 1000, count)) / 1000
        ads, sites = random.integers(len(AD_RATES), size=count), random.integers(len(SITE_FACTORS), size=count)
        units = np.where(random.random(count) < 0.3, "anonymous", random.integers(count, size=count).astype(str))
        is_logged, luck = random.random(count) < log_share, random.random(count)
        # Each ad's draws are spread evenly, so that a few thousand rows have as little noise as a real hour's millions.
        for rows in (np.flatnonzero(is_logged & (ads == ad)) for ad in range(len(AD_RATES))):
            luck[rows] = (random.random() + np.arange(len(rows)) * (5**0.5 - 1) / 2) % 1
        return cls(
            np.array([f"{number}-{row}" for row in range(count)]),
            times,
            units,
            ads,
            sites,
            is_logged,
            luck,
            AD_RATES[ads] * SITE_FACTORS[sites] * swing(times),
            np.minimum(random.exponential(240, count), 1200),
        )

    @property
    def is_clicked(self):
        return self.luck < self.rates

    def scale_clicks(self, factor, start=0, end=np.inf):
        """From `start` to `end`, in hours."""
        self.rates = np.where((start * HOUR <= self.times) & (self.times < end * HOUR), factor, 1) * self.rates

    def add_bot(self, ad, clicks):
        """One unit, which clicks one ad again and again within five minutes."""
        times = self.times[len(self.times) // 6] + np.arange(clicks) * 300 / clicks
        ids = np.array([f"bot-{time:.3f}" for time in times])
        bot = Hour(ids, times, *(np.full(clicks, value) for value in ("bot", ad, 0, True, 0.0, 1.0, 1.0)))
        order = np.argsort(np.append(self.times, times), kind="stable")
        for name, column in vars(bot).items():
            setattr(self, name, np.append(getattr(self, name), column)[order])


class Platform:
    """A folder with a store, the logs of two replicas and a tracker's files."""

    def __init__(self, folder, model):
        self.folder, self.store, self.hours = folder, folder / "store", []
        for part in ("log", "shown", "clicks"):
            (folder / part).mkdir(parents=True)
        self._unshipped, self._late_clicks = [], []
        fmserve.publish(model, self.store)

    def serve(self, hour, junk=None):
        """Write what has arrived by the end of this hour. `junk` is added to the first request."""
        number, logged = int(hour.times[0] // HOUR), hour.is_logged
        self.hours.append(hour)
        end = START + (number + 1) * HOUR
        columns = (column[logged].tolist() for column in (hour.ids, hour.times, hour.units, hour.ads, hour.sites))
        lines = [
            prediction(id_, time=START + time, unit=unit, features={"site": site}, candidates=[{"ad": ad}])
            for id_, time, unit, ad, site in zip(*columns, strict=True)
        ]
        lines[0]["features"] |= junk or {}
        write_predictions(self.folder / "log/prompt", lines[::2], 600)
        waiting = self._unshipped + lines[1::2]  # The second replica's files come a quarter of an hour late.
        write_predictions(self.folder / "log/late", [line for line in waiting if line["time"] < end - 900], 600)
        self._unshipped = [line for line in waiting if line["time"] >= end - 900]

        clicked = hour.is_clicked
        clicks = sorted(
            [*self._late_clicks, *zip((START + hour.times + hour.delays)[clicked], hour.ids[clicked], strict=True)]
        )
        self._late_clicks = [click for click in clicks if click[0] >= end]
        for kind, ids in (("shown", hour.ids.tolist()), ("clicks", [id_ for time, id_ in clicks if time < end])):
            events = [(id_, 0) for row, id_ in enumerate(ids) for _ in range(1 + (row % 50 == 0))]  # Some come twice.
            write_events(self.folder / kind / f"{number:02}.csv", events, changed_at=end)

    def retrain(self, **options):
        """The report, whether or not a person is needed."""
        events = {kind: self.folder / kind for kind in ("shown", "clicks")}
        try:
            return fmserve.retrain(self.folder / "log", **events, wait=WAIT, store=self.store, **options)
        except fmserve.NeedsPersonError as error:
            return error.report

    def state(self):
        with open_store(str(self.store)) as store:
            return store.state()

    def scores(self):
        """The live model's, with a row for each ad and a column for each site."""
        return fmserve.Model.load(self.store).predict(candidates=EVERY_PAIR).reshape(len(AD_RATES), -1)

    def count(self, start, end, excluded=()):
        """The logged impressions and their clicks between two of the store's times."""
        times = START + np.concatenate([hour.times[hour.is_logged] for hour in self.hours])
        clicks = np.concatenate([hour.is_clicked[hour.is_logged] for hour in self.hours])
        times = np.round(times * 1e6) / 1e6
        is_counted = (times >= (start or 0)) & (times < end)
        for stretch in excluded:
            is_counted &= (times < stretch.start) | (times >= stretch.end)
        return int(is_counted.sum()), int(clicks[is_counted].sum())
