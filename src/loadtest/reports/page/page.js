// Draws the result that the page holds. Its text enters the page only as text nodes.
const result = JSON.parse(document.getElementById("result").textContent);

const PLOT = { width: 560, height: 260, left: 62, right: 16, top: 10, bottom: 42 };
const RATE_AXIS = "Elements a second";
const TIME_AXIS = "Seconds";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const number = (value) =>
  value.toLocaleString("en", value >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

function time(ms) {
  if (ms >= 1000) return `${number(ms / 1000)} s`;
  return ms >= 1 ? `${number(ms)} ms` : `${number(ms * 1000)} µs`;
}

function byteRate(rate) {
  const power = Math.min(Math.floor(Math.log10(Math.max(rate, 1)) / 3), 4);
  return `${number(rate / 1000 ** power)} ${["", "k", "M", "G", "T"][power]}B/s`;
}

// An axis has ticks, their format, and `place`, which maps a value to 0 to 1. One across has a title.
function linearAxis(title, values) {
  const most = Math.max(...values, 0) || 1;
  const unit = 10 ** Math.floor(Math.log10(most / 6));
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((size) => most / size <= 6);
  const ticks = Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) => i * step);
  return { title, ticks, format: compact, place: (value) => value / ticks.at(-1) };
}

function latencyAxis(values) {
  const powers = (values.length ? values : [1]).map((ms) => Math.log10(Math.max(ms, 1e-3)));
  const low = Math.floor(Math.min(...powers));
  const high = Math.max(Math.ceil(Math.max(...powers)), low + 1);
  const factors = high - low <= 2 ? [1, 2, 5] : [1];
  const decades = Array.from({ length: high - low }, (_, i) => 10 ** (low + i));
  const ticks = [...decades.flatMap((decade) => factors.map((factor) => factor * decade)), 10 ** high];
  const place = (ms) => Math.max(Math.log10(ms) - low, 0) / (high - low);
  return { ticks, format: time, place };
}

// A curve has a `name`, a `tone`, and `points` of {x, y, label}. A null point breaks its line.
function plot({ id, title, x, y, curves, joined = true, radius = 1.5, outages = [], caption }) {
  const { width, height, left, right, top, bottom } = PLOT;
  const across = (value) => left + x.place(value) * (width - left - right);
  const up = (value) => height - bottom - y.place(value) * (height - top - bottom);
  const text = (anchor, x, y, words) => svg("text", { x, y, "text-anchor": anchor }, words);

  const path = (points) =>
    points.map((point, i) => point && `${points[i - 1] ? "L" : "M"}${across(point.x)} ${up(point.y)}`).join("");
  const dot = ({ x, y, label, missed }) =>
    label && svg("circle", { cx: across(x), cy: up(y), r: radius, class: missed ? "missed" : "" }, svg("title", {}, label));
  const band = ({ at, seconds }) =>
    svg("rect", {
      class: "outage bad", x: across(at), y: top,
      width: across(at + seconds) - across(at), height: height - top - bottom,
    });
  const key = ({ name, tone }) => html("span", { class: `key ${tone}` }, name);

  const drawing = svg(
    "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    y.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: width - right, y1: up(tick), y2: up(tick) }),
      text("end", left - 8, up(tick) + 4, y.format(tick)),
    ]),
    x.ticks.map((tick) => text("middle", across(tick), height - bottom + 18, x.format(tick))),
    text("middle", (left + width - right) / 2, height - 4, x.title),
    outages.map(band),
    curves.map(({ tone, points }) =>
      svg("g", { class: tone }, joined && svg("path", { class: "curve", d: path(points) }), points.filter(Boolean).map(dot))),
  );
  const keys = [...curves, ...(outages.length ? [{ name: "outage", tone: "bad" }] : [])].map(key);
  return html("section", { id }, html("h2", {}, title),
    html("figure", {}, drawing, html("figcaption", {}, keys, caption && html("span", {}, caption))));
}

const heights = (curves) => curves.flatMap(({ points }) => points.filter(Boolean).map(({ y }) => y));
const middleOf = (slice) => slice.at + slice.seconds / 2;

// One curve for each quantile, from slices or from steps.
function latencyCurves(names, entries, xOf, describe) {
  const point = (name, entry) => entry.latency_ms && {
    x: xOf(entry),
    y: entry.latency_ms[name],
    label: `${name} ${time(entry.latency_ms[name])} at ${describe(xOf(entry))}`,
    missed: entry.missed?.length,
  };
  return names.map((name) => ({ name, tone: name, points: entries.map((entry) => point(name, entry)) }));
}

function overTime(id, title, curves, y) {
  const x = linearAxis(TIME_AXIS, [result.seconds]);
  const caption = result.sweep && `In the step at ${number(result.target_rate)}/s.`;
  return plot({ id, title, x, y, curves, outages: result.outages, caption });
}

function rateOverTime() {
  const points = result.series.map((slice) => ({
    x: middleOf(slice),
    y: slice.elements_per_second,
    label: `${number(slice.elements_per_second)}/s at ${number(middleOf(slice))} s`,
  }));
  const curves = [{ name: "elements a second", tone: "rate", points }];
  if (result.target_rate) {
    const level = [0, result.seconds].map((x) => ({ x, y: result.target_rate }));
    curves.unshift({ name: "target", tone: "target", points: level });
  }
  return overTime("rate-over-time", "Rate over time", curves, linearAxis(RATE_AXIS, heights(curves)));
}

function latencyOverTime() {
  const curves = latencyCurves(["max", "p99", "p50"], result.series, middleOf, (at) => `${number(at)} s`);
  return overTime("latency-over-time", "Latency over time", curves, latencyAxis(heights(curves)));
}

const stepsByRate = () => result.sweep.steps.toSorted((a, b) => a.target_rate - b.target_rate);

function latencyAgainstRate() {
  const entries = result.sweep ? stepsByRate() : result.series;
  const rateOf = (entry) => entry.target_rate ?? entry.elements_per_second;
  const curves = latencyCurves(["p99", "p50"], entries, rateOf, (rate) => `${number(rate)}/s`);
  return plot({
    id: "latency-against-rate",
    title: "Latency against rate",
    x: linearAxis(result.sweep ? "Target, in elements a second" : RATE_AXIS, entries.map(rateOf)),
    y: latencyAxis(heights(curves)),
    curves,
    joined: Boolean(result.sweep),
    radius: result.sweep ? 3.5 : 2,
    caption: result.sweep
      ? "A hollow point is a step that missed."
      : `A point is ${number(result.series_interval)} s of the run. --sweep gives the whole curve.`,
  });
}

function table(id, title, headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return rows.length > 0 && html("section", { id }, html("h2", {}, title),
    html("table", {}, html("thead", {}, row("th", headings)), html("tbody", {}, rows.map((cells) => row("td", cells)))));
}

const outcome = (passed, words) => html("span", { class: `toned ${passed ? "good" : "bad"}` }, words);

function header() {
  const began = new Date(result.began_at * 1000).toISOString().replace("T", " ").slice(0, 19);
  return html("header", {},
    html("h1", {}, "Load test ", outcome(result.passed, result.passed ? "passed" : "failed")),
    html("p", {}, `Measured for ${number(result.seconds)} s from ${began} UTC, `,
      result.target_rate ? `in an open loop at ${number(result.target_rate)} elements a second.` : "in a closed loop."));
}

function headlines() {
  const bytes = result.bytes_per_second ?? result.wire_bytes_per_second;
  const highest = result.sweep?.highest_rate;
  const figures = [
    result.sweep && ["Highest rate", highest ? `${number(highest)}/s` : "none"],
    ["Elements", `${number(result.elements_per_second)}/s`],
    [result.bytes_per_second === null ? "Wire bytes" : "Element bytes", byteRate(bytes)],
    ...["p50", "p99", "max"].map((name) => [`Latency ${name}`, time(result.latency_ms[name])]),
  ];
  return html("dl", {}, figures.filter(Boolean).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

function notes() {
  const ending = result.ended_early && `Ended early: ${result.ended_early}`;
  return [ending, ...result.notes, result.tester_limit].filter(Boolean).map((note) => html("p", { class: "note p99" }, note));
}

function details() {
  const facts = {
    "Transport": result.transport,
    "Dataset": result.dataset_id,
    "Sharding": result.sharding,
    "Job name": result.job_name,
    "Testers": number(result.testers.length),
    "Readers": `${number(result.readers)} (connections ${number(result.connections)}, threads ${result.threads})`,
    "Elements": number(result.elements),
    "Epochs that ended": result.epochs && number(result.epochs),
    "Unanswered": number(result.unanswered),
    "Fairness": result.fairness.toFixed(3),
    "Tester CPU": `${result.tester_cpu_cores.toFixed(2)} cores`,
  };
  return [
    table("checks", "Checks", ["Outcome", "Condition", "Found"],
      result.checks.map((check) => [outcome(check.passed, check.passed ? "passed" : "failed"), check.condition, check.found])),
    table("steps", "Steps", ["Target/s", "Reached/s", "p50", "p99", "Outcome"], (result.sweep ? stepsByRate() : []).map((step) => [
      number(step.target_rate), number(step.elements_per_second), time(step.latency_ms.p50), time(step.latency_ms.p99),
      step.missed.length ? [outcome(false, "missed "), step.missed.join("; ")] : outcome(true, "passed"),
    ])),
    table("outages", "Outages", ["From", "Length", "Of"],
      result.outages.map(({ at, seconds, worker }) => [`${number(at)} s`, `${number(seconds)} s`, worker ?? "the service"])),
    table("errors", "Errors", ["Code", "Count", "Retried", "First message"],
      Object.entries(result.errors).map(([code, error]) => [code, number(error.count), number(error.retried), error.first_message])),
    table("latency", "Latency", ["Quantile", "From when it was due", "Uncorrected"],
      Object.entries(result.latency_ms).map(([name, ms]) => [name, time(ms), time(result.uncorrected_latency_ms[name])])),
    table("load", "Load", [], Object.entries(facts).filter(([, value]) => value)),
    table("workers", "Workers", ["Address", "Elements"],
      Object.entries(result.elements_by_worker).map(([address, count]) => [address, number(count)])),
  ];
}

const report = document.getElementById("report");
const plots = [rateOverTime(), latencyOverTime()].toSpliced(result.sweep ? 0 : 2, 0, latencyAgainstRate());
fill(report, {}, [header(), notes(), headlines(), html("div", { class: "columns" }, plots, details())]);
report.hidden = false;
