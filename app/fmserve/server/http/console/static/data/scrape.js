// One reading of /metrics, and the arithmetic on the differences between readings.

const SAMPLE = /^(\w+)(?:\{(.*)\})? (\S+)$/s;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/gs;
const CUMULATIVE = /_(total|bucket|sum|count)$/;

const unescaped = (text) => text.replace(/\\(.)/g, (_, character) => (character === "n" ? "\n" : character));

export class Scrape {
  /** `samples` maps a series, as /metrics spells it, to its name, labels and value. */
  constructor(samples = new Map()) {
    this.samples = samples;
  }

  static parse(text) {
    const samples = new Map();
    for (const line of text.split("\n")) {
      const [, name, labelText = "", value] = SAMPLE.exec(line) ?? [];
      if (!name) continue;
      const labels = Object.fromEntries([...labelText.matchAll(LABEL)].map(([, key, raw]) => [key, unescaped(raw)]));
      samples.set(`${name}{${labelText}}`, { name, labels, value: Number(value) });
    }
    return new Scrape(samples);
  }

  static sum(scrapes) {
    const samples = new Map();
    for (const [series, sample] of scrapes.flatMap((scrape) => [...scrape.samples])) {
      samples.set(series, { ...sample, value: sample.value + (samples.get(series)?.value ?? 0) });
    }
    return new Scrape(samples);
  }

  /** What was counted since `earlier`, or null if a counter fell, which means that the server was restarted. */
  since(earlier) {
    const samples = new Map();
    for (const [series, sample] of this.samples) {
      if (!CUMULATIVE.test(sample.name)) continue;
      const value = sample.value - (earlier.samples.get(series)?.value ?? 0);
      if (value < 0) return null;
      if (value > 0 || sample.labels.le) samples.set(series, { ...sample, value });
    }
    return new Scrape(samples);
  }

  /** A label may be given a list of values, of which a sample needs one. */
  select(name, labels = {}) {
    const matches = (sample) =>
      Object.entries(labels).every(([key, value]) => [value].flat().includes(sample.labels[key]));
    return [...this.samples.values()].filter((sample) => sample.name === name && matches(sample));
  }

  total(name, labels) {
    return this.select(name, labels).reduce((sum, sample) => sum + sample.value, 0);
  }

  /** Each bucket's bounds and its own count, over all series that match. */
  histogram(name, labels) {
    const countUpTo = new Map();
    for (const sample of this.select(`${name}_bucket`, labels)) {
      const edge = Number(sample.labels.le.replace("+Inf", "Infinity"));
      countUpTo.set(edge, (countUpTo.get(edge) ?? 0) + sample.value);
    }
    const edges = [...countUpTo.keys()];
    return edges.map((edge, index) => ({
      from: edges[index - 1] ?? 0,
      to: edge,
      count: countUpTo.get(edge) - (countUpTo.get(edges[index - 1]) ?? 0),
    }));
  }
}

/** Interpolated within its bucket. Past the last edge, `value` is that edge and `beyond` is set. Null if empty. */
export function quantile(buckets, fraction) {
  let rank = fraction * buckets.reduce((sum, bucket) => sum + bucket.count, 0);
  for (const { from, to, count } of buckets) {
    if (count > 0 && rank <= count) {
      return to === Infinity ? { value: from, beyond: true } : { value: from + ((to - from) * rank) / count };
    }
    rank -= count;
  }
  return null;
}
