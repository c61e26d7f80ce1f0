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

  select(name, labels = {}) {
    const matches = (sample) => Object.entries(labels).every(([key, value]) => sample.labels[key] === value);
    return [...this.samples.values()].filter((sample) => sample.name === name && matches(sample));
  }

  total(name, labels) {
    return this.select(name, labels).reduce((sum, sample) => sum + sample.value, 0);
  }

  /** Each bucket's bounds and its own count. */
  histogram(name, labels) {
    const edges = this.select(`${name}_bucket`, labels);
    return edges.map((edge, index) => ({
      from: Number(edges[index - 1]?.labels.le ?? 0),
      to: Number(edge.labels.le.replace("+Inf", "Infinity")),
      count: edge.value - (edges[index - 1]?.value ?? 0),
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
