// Polls status.json, which is the ClusterStatus of proto/feedline/wire/status.proto, and shows it.
// Views describe elements with `h`. Only `patch` builds them, and it never parses a string.

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 5000;
const TIMEOUT_MS = 10000;
// Longer than the steps of the server's history, and of a hidden tab's polls.
const GAP_SECONDS = 8;
// The time axis takes the shortest of these that holds the samples.
const PLOT_SECONDS = [60, 120, 240, 600];
const TRAIL_SECONDS = 60;

// What is known. Samples are {unix_time, ...rates}, oldest first, by the server's clock.
let cluster = null;
let receivedAt = 0;
let failure = "";
let samples = [];
let trails = new Map();

// What the reader chose. `pointer` is a place on the time axis, from 0 to 1.
let pointer = null;
let order = { column: "state", descending: false };

// ---- Elements

const $ = (selector) => document.querySelector(selector);
const present = (children) => children.flat(Infinity).filter(Boolean);

// `name` is "tag.class.class". Falsy children are left out. `key` identifies an item of a list.
function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const { key, ...rest } = { class: classes.join(" ") || null, ...attributes };
  return { tag, key, attributes: rest, children };
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function create({ tag }) {
  if (!tag) return new Text();
  const isDrawn = tag === "svg" || tag === "path";
  return document.createElementNS(`http://www.w3.org/${isDrawn ? "2000/svg" : "1999/xhtml"}`, tag);
}

function update(node, view) {
  if (!view.tag) {
    if (node.data !== view && !(node.data && isSelected(node))) node.data = view;
    return;
  }
  const before = node.shown ?? {};
  for (const name in { ...before, ...view.attributes }) {
    const value = view.attributes[name];
    if (value === before[name]) continue;
    if (name.startsWith("on")) node[name] = typeof value === "function" ? value : null;
    else if (name.startsWith("--")) node.style.setProperty(name, value ?? "");
    else if (value == null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  node.shown = view.attributes;
  patch(node, view.children);
}

// Gives `parent` these children with few changes, so that focus, selection and scrolling survive.
function patch(parent, ...children) {
  const unused = new Map([...parent.childNodes].map((node) => [node.identity, node]));
  const views = present(children);
  const nodes = views.map((view, index) => {
    const identity = `${view.tag} ${view.key ?? `#${index}`}`;
    const node = unused.get(identity) ?? Object.assign(create(view), { identity });
    unused.delete(identity);
    update(node, view);
    return node;
  });
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving a node would drop its selection or focus, so the others move around it.
    const stays = node === next || isSelected(node) || node.contains(document.activeElement);
    if (stays) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// ---- Words and numbers

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const whole = formatter({ maximumFractionDigits: 0 });
const brief = formatter({ maximumSignificantDigits: 3, notation: "compact" });
const tenths = formatter({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
const percent = formatter({ style: "percent" });
const rate = (value) => brief(value < 1 ? Number(value).toFixed(2) : value);
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const phrase = (...parts) => present(parts).join(" · ");
const words = (name) => String(name).toLowerCase().replaceAll("_", " ").replace(" bound", "-bound");
const clock = (unixTime) => new Date(unixTime * 1000).toLocaleTimeString("en-GB");
const clamp = (share) => Math.min(1, Math.max(0, share || 0));
const byName = new Intl.Collator("en", { numeric: true }).compare;

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= step;
  return `${brief(unit ? value : Math.round(value))} ${units[unit]}`;
}
const bytes = (value) => scaled(value, 1000, ["B", "kB", "MB", "GB", "TB", "PB"]);
const memory = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);

function duration(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}
const ago = (seconds) => `${duration(Math.max(0, seconds))} ago`;

// ---- Bars and plots

const fill = (share, tone = "") => h(`span.${tone}`, { "--share": `${100 * clamp(share)}%` });
const bar = (share, tone) => h("div.bar", { "aria-hidden": true }, fill(share, tone));
const gauge = (share) => h("div.gauge", {}, bar(share), h("span", {}, percent(clamp(share))));

const age = () => (Date.now() - receivedAt) / 1000;
const peak = (series, field) => Math.max(0, ...series.map((sample) => Number(sample[field]) || 0));

// The least round number, whose half is round too, that is at least `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

// The stretches in which `field` was known, as lists of [x, y] in a box of 100 by 100.
function stretches(series, field, { end, seconds, top }) {
  const found = [];
  let last = -Infinity;
  for (const { unix_time: time, [field]: value } of series) {
    if (!Number.isFinite(value) || time < end - seconds) continue;
    if (time - last > GAP_SECONDS) found.push([]);
    const place = [1 - (end - time) / seconds, 1 - value / top];
    found.at(-1).push(place.map((share) => (100 * share).toFixed(2)));
    last = time;
  }
  return found;
}

// "h0" makes a dot of a lone sample.
const curve = (found) => found.map((points) => `M${points.join("L")}h0`).join("");
const area = (found) => found.map((points) => `M${points.join("L")}V100H${points[0][0]}Z`).join("");

function plot(attributes, { grid, found, guide }) {
  const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };
  return h("svg.plot", { ...box, ...attributes },
    h("path.grid", { d: grid }),
    h("path.area", { d: area(found) }),
    h("path.guide", { d: guide }),
    h("path.curve", { d: curve(found) }));
}

function point(event) {
  const box = event.currentTarget.getBoundingClientRect();
  pointer = event.type === "pointerleave" ? null : clamp((event.clientX - box.left) / box.width);
  patch($("#overview"), overview());
}

function throughput(title, field, format, leastTop) {
  const end = cluster.unix_time + (failure ? age() : 0);
  const seconds = PLOT_SECONDS.find((s) => s >= end - samples[0].unix_time) ?? PLOT_SECONDS.at(-1);
  const most = peak(samples, field);
  const top = roundUp(Math.max(most, leastTop));
  const time = pointer === null ? cluster.unix_time : end - seconds * (1 - pointer);
  const sample = samples.findLast((s) => s.unix_time <= time && time - s.unix_time <= GAP_SECONDS);
  const label = `${title} over the last ${duration(seconds)}, at most ${format(most)}`;
  const labels = (...texts) => texts.map((text) => h("span", {}, text));
  return h("figure", {},
    h("figcaption.spread", {},
      h("span", {}, h("span.number", {}, sample ? format(sample[field]) : "–"), ` ${title}`),
      pointer !== null && h("time", {}, `at ${clock(time)}`)),
    h("div.axes", {},
      h("div.y", { "aria-hidden": true }, labels(format(top), format(top / 2), "0")),
      plot({ "aria-label": label, onpointermove: point, onpointerleave: point }, {
        grid: "M0 0H100M0 50H100M0 100H100",
        found: stretches(samples, field, { end, seconds, top }),
        guide: pointer === null ? "" : `M${100 * pointer} 0V100`,
      }),
      h("div.x", { "aria-hidden": true }, labels(ago(seconds), ago(seconds / 2), "now"))));
}

// ---- The top of the page

const TONES = ["bad", "warn", "good", "quiet"];
const byTone = (toneOf) => (a, b) => TONES.indexOf(toneOf(a)) - TONES.indexOf(toneOf(b));
const isWorker = () => cluster.role === "worker";
const kindOf = (job) => job.verdict?.kind ?? "UNKNOWN";
const jobTone = (job) => kindTone(kindOf(job));

function kindTone(kind) {
  if (["FAILING", "STALLED", "UNREACHABLE"].includes(kind)) return "bad";
  if (["UNKNOWN", "STARTING", "IDLE"].includes(kind)) return "quiet";
  return kind === "TRAINER_BOUND" ? "good" : "warn";
}

function conclusion() {
  const { jobs } = cluster;
  const [bad, warn, good] = TONES.map((tone) => jobs.filter((job) => jobTone(job) === tone).length);
  const some = (number) => jobs.length === 1 ? "The job is" :
    `${whole(number)} of ${whole(jobs.length)} jobs ${number === 1 ? "is" : "are"}`;
  if (!jobs.length) return "No job is running";
  if (bad + warn) return `${some(bad + warn)} waiting for data`;
  if (good === jobs.length) return "Training is not waiting for data";
  if (good) return `${some(good)} keeping up`;
  return jobs.every((job) => kindOf(job) === "IDLE") ? "No trainer is reading" : "No verdict yet";
}

function headline() {
  const kinds = new Map();
  for (const kind of cluster.jobs.map(kindOf).sort()) kinds.set(kind, (kinds.get(kind) ?? 0) + 1);
  const stock = cluster.workers.filter((w) => !w.is_feedline && w.state === "PRESENT").length;
  return [
    h("h1", {}, conclusion()),
    h("ul", {},
      [...kinds.keys()].sort(byTone(kindTone)).map((kind) =>
        h(`li.dot.${kindTone(kind)}`, { key: kind }, `${whole(kinds.get(kind))} ${words(kind)}`)),
      stock > 0 && h("li", {}, `Rates leave out ${count(stock, "TensorFlow worker")}.`),
      isWorker() && h("li", {}, "This is one worker’s part. The dispatcher shows whole jobs.")),
  ];
}

const alarm = (tone, text) => h(`b.toned.${tone}`, {}, text);
const dotted = (...parts) =>
  present(parts).map((part, index) => [index > 0 && " · ", h("span.part", {}, part)]);

function splitFates({ returned = 0, lost = 0 } = {}) {
  const loss = lost ? alarm("bad", `up to ${whole(lost)} lost`) : "0 lost";
  return dotted(`${whole(returned)} returned`, loss);
}

function remainders({ padded = 0, dropped = 0 } = {}) {
  return [padded > 0 && `${count(padded, "element")} padded`,
    dropped > 0 && `${count(dropped, "element")} dropped`];
}

function unitFates({ redone = 0, possible_repeats: repeats = 0, doubtful = 0, ...rest } = {}) {
  return dotted(`${whole(redone)} redone`,
    repeats > 0 && alarm("warn", `up to ${count(repeats, "element")} repeated`),
    doubtful > 0 && alarm("bad", `${whole(doubtful)} differed when redone`), ...remainders(rest));
}

function overview() {
  const { totals } = cluster;
  const total = (name, value = 0, ...notes) => h("div", {},
    h("dt", {}, name),
    h("dd", {}, h("span.number", {}, whole(value)), h("small", {}, notes)));
  const { workers_presumed_dead: dead, workers_draining: draining, workers_needed: need } = totals;
  const workerNotes = dotted(
    dead > 0 && alarm("bad", `${whole(dead)} presumed dead`),
    draining > 0 && alarm("warn", `${whole(draining)} draining`),
    need > 0 && `about ${whole(need)} needed`);
  return [
    !isWorker() && h("dl", {},
      total("Workers", totals.workers_present, workerNotes.length ? workerNotes : "present"),
      total("Trainers", totals.trainers, "connected"),
      total("Running epochs", totals.running_epochs, `${whole(totals.finished_epochs)} finished`),
      total("Units dealt", totals.units?.dealt, unitFates(totals.units)),
      totals.splits?.dealt > 0 &&
        total("Splits dealt", totals.splits.dealt, splitFates(totals.splits))),
    throughput("elements a second", "elements_per_second", rate, 2),
    throughput("a second", "bytes_per_second", bytes, 1000),
  ];
}

// ---- Jobs

const SHARES = ["producing", "waiting_for_splits", "encoding", "sending", "waiting_for_trainer",
  "waiting_for_memory", "waiting_for_admission"];

// A worker knows neither a job's name nor its id.
function jobName({ name, id, job_id }) {
  return name || (isWorker() ? `Epoch id ${id}` : `Job ${job_id}`);
}

function jobRate(job) {
  const trail = trails.get(job.id);
  const top = Math.max(peak(trail, "served"), peak(trail, "wanted")) || 1;
  const end = cluster.unix_time;
  const scale = { end, seconds: Math.max(end - trail[0].unix_time, 10), top };
  const wanted = job.wanted_per_second > 0 && `, ${rate(job.wanted_per_second)} wanted`;
  return h("div", {},
    h("div.spread.label", {},
      h("span", {}, h("span.number", {}, rate(job.elements_per_second)), " elements/s", wanted),
      h("span", {}, `${bytes(job.bytes_per_second)}/s`)),
    h("div.trail", {},
      plot({ "aria-label": "The recent rate, with the wanted rate dashed" }, {
        grid: "M0 100H100",
        found: stretches(trail, "served", scale),
        guide: curve(stretches(trail, "wanted", scale)),
      })));
}

function jobTime({ time = {} }) {
  const shares = SHARES.filter((name) => time[name] >= 0.005);
  return h("div", {},
    h("p.label", {}, "Where the workers’ time goes"),
    h("div.bar.shares", { "aria-hidden": true }, shares.map((name) => fill(time[name], name))),
    h("ul.legend", {}, shares.map((name) =>
      h(`li.dot.${name}`, { key: name }, h("b", {}, percent(time[name])), ` ${words(name)}`))));
}

function jobFacts(job) {
  const fact = (name, ...value) => [h("dt", {}, name), h("dd", {}, value)];
  return h("dl.facts", {},
    fact(isWorker() ? "Epoch" : `Epoch ${job.epoch}`,
      "progress" in job ? gauge(job.progress) : "of unknown length"),
    job.tasks_measured > 0 ? fact("Queue fill", gauge(job.queue_fill)) :
      job.wanted_per_second > 0 && fact("Wanted", `${rate(job.wanted_per_second)} elements/s`),
    job.lanes > 0 ? fact("Lanes", dotted(whole(job.lanes), ...remainders(job.units))) :
      job.units && fact("Units", `${whole(job.units.dealt)} dealt · `, unitFates(job.units)),
    job.bottleneck && fact("Bottleneck", job.bottleneck),
    job.splits && fact("Splits", `${whole(job.splits.dealt)} dealt · `, splitFates(job.splits)));
}

function jobCard(job) {
  const { summary, remedy } = job.verdict ?? {};
  const about = phrase(
    job.trainers > 0 && count(job.trainers, "trainer"),
    count(job.tasks, "task"),
    job.sharding && `sharding ${words(job.sharding)}`,
    job.dataset_id && `dataset ${job.dataset_id}`);
  return h(`article.job.card.${jobTone(job)}`, { key: job.id },
    h("header", {},
      h("div.spread", {},
        h("h3.clipped", { title: jobName(job) }, jobName(job)),
        h("small.clipped", { title: about }, about)),
      h("p.verdict.toned.prose", {}, summary || words(kindOf(job))),
      remedy && h("p.remedy.prose", {}, remedy)),
    h("div.figures", {}, job.tasks_measured > 0 && [jobRate(job), jobTime(job)], jobFacts(job)),
    job.tasks_measured < job.tasks && h("small", {},
      `Measured: ${whole(job.tasks_measured)} of ${count(job.tasks, "task")}. `,
      "TensorFlow’s own workers give no figures, nor does a task that no trainer has read yet."));
}

// ---- Snapshots and warnings

const snapshotTone = ({ state, note }) =>
  ({ FAILED: "bad", DONE: "quiet" })[state] ?? (note ? "warn" : "good");

function snapshotRow(snapshot) {
  const { path, state, note, splits_dealt: dealt, splits_total: total } = snapshot;
  const figures = phrase(
    `${total > 0 ? `${whole(dealt)} of ${count(total, "split")}` : count(dealt, "split")} dealt`,
    `${count(snapshot.streams_open, "stream")} open, ${whole(snapshot.streams_done)} done`,
    snapshot.units_redone > 0 && `${count(snapshot.units_redone, "unit")} redone`,
    snapshot.elements > 0 && `${count(snapshot.elements, "element")} in ${bytes(snapshot.bytes)}`);
  return h("li", { key: path },
    h(`span.dot.${snapshotTone(snapshot)}`, {}, words(state)),
    h("h3.clipped", { title: path }, path),
    state === "DONE" ? gauge(1) : total > 0 && gauge(dealt / total),
    h("p.label", {}, figures),
    note && h(`p.prose.toned.${snapshotTone(snapshot)}`, {}, note));
}

function warningRow({ unix_time: time, text }) {
  return h("li", { key: `${time} ${text}` },
    h("time.label", { title: new Date(time * 1000).toString() }, ago(cluster.unix_time - time)),
    h("p.prose", {}, text));
}

// ---- Workers

const fullness = ({ used, total } = {}) => (total > 0 ? used / total : 0);
const isShortOfMemory = (load) => fullness(load?.memory_bytes) > 0.9;

// A word for the worker's state, its tone, and its rank: the most troubled is 0.
function condition({ state, load }) {
  if (state === "PRESUMED_DEAD") return { word: words(state), tone: "bad", rank: 0 };
  if (state === "LEFT") return { word: words(state), tone: "quiet", rank: 5 };
  if (state !== "PRESENT") return { word: words(state), tone: "warn", rank: 3 };
  if (isShortOfMemory(load)) return { word: "low on memory", tone: "warn", rank: 1 };
  if (load?.tasks_waiting > 0) return { word: "tasks waiting", tone: "warn", rank: 2 };
  return { word: words(state), tone: "good", rank: 4 };
}

const workerLabels = (worker) => phrase(!worker.is_feedline && "TensorFlow", worker.tags);

function usage({ used = 0, total = 0, reserved }, format, tone) {
  return h("div", { title: reserved > 0 ? `${format(reserved)} reserved by tasks` : null },
    format(used),
    total > 0 && [h("small", {}, ` / ${format(total)}`), bar(used / total, tone)]);
}

// `value` sorts a column, and is undefined where a worker gives no figure. `show` fills its cell.
const COLUMNS = {
  address: { title: "Address", value: (w) => w.address },
  state: {
    title: "State",
    value: (w) => condition(w).rank,
    show: (_, w) => h(`span.dot.${condition(w).tone}`, {}, condition(w).word),
  },
  tasks: { title: "Tasks", value: (w) => w.tasks, show: whole },
  waiting: {
    title: "Waiting",
    value: (w) => w.load?.tasks_waiting,
    show: (tasks) => (tasks ? alarm("warn", whole(tasks)) : "0"),
  },
  elements: { title: "Elements/s", value: (w) => w.load?.elements_per_second, show: rate },
  bytes: { title: "Bytes/s", value: (w) => w.load?.bytes_per_second, show: bytes },
  cpu: {
    title: "CPU cores",
    value: (w) => w.load?.cpu_cores?.used,
    show: (_, { load }) => usage(load.cpu_cores, tenths),
  },
  memory: {
    title: "Memory",
    value: (w) => w.load?.memory_bytes?.used,
    show: (_, { load }) => usage(load.memory_bytes, memory, isShortOfMemory(load) ? "warn" : ""),
  },
  queue: {
    title: "Queue",
    value: (w) => w.load?.queued_bytes,
    show: (used, { load }) => usage({ used, total: load.queue_limit_bytes }, memory),
  },
  heartbeat: { title: "Heartbeat", value: (w) => w.seconds_since_heartbeat, show: ago },
};

// Workers without the figure come last, whichever the direction.
function compareWorkers(first, second) {
  const [a, b] = [first, second].map(COLUMNS[order.column].value);
  const difference = order.column === "address" ? byName(a, b) : a - b;
  return (a === undefined) - (b === undefined) || (order.descending ? -difference : difference) ||
    byName(first.address, second.address);
}

function sortBy(column) {
  const isFigure = column !== "address" && column !== "state";
  order = { column, descending: column === order.column ? !order.descending : isFigure };
  turnTo("workers", 0);
}

function workerRow(worker) {
  const line = (name, text) => text && h(`${name}.clipped`, { title: text }, text);
  const cell = ([name, { value, show }]) =>
    show && h(`td.${name}`, {}, value(worker) === undefined ? "–" : show(value(worker), worker));
  return h("tr", { key: worker.address },
    h("th.address", { scope: "row" },
      line("p", worker.address), line("p.label", workerLabels(worker))),
    Object.entries(COLUMNS).map(cell));
}

function workerTable(workers) {
  const direction = order.descending ? "descending" : "ascending";
  return h("div.card.scroller", {},
    h("table", { "aria-labelledby": "workers-title" },
      h("thead", {}, h("tr", {}, Object.entries(COLUMNS).map(([name, { title }]) =>
        h(`th.${name}`, { scope: "col", "aria-sort": name === order.column ? direction : null },
          h("button", { onclick: () => sortBy(name) }, title))))),
      h("tbody", {}, workers.map(workerRow))));
}

// ---- Lists, each named as its section and its field. Only one page of each is in the document.

const empty = (title, ...advice) => h("p.card.empty", {}, h("b", {}, title), advice);
const dialled = () => cluster.address.replace(/^(0\.0\.0\.0|\[::\]):/, "HOST:");

// The filter searches `text`. A list without `whenEmpty` is hidden while it has no items.
const LISTS = {
  jobs: {
    title: "Jobs",
    placeholder: "Name, dataset or verdict",
    pageSize: 10,
    text: (job) => phrase(jobName(job), job.dataset_id, words(kindOf(job)), job.verdict?.summary),
    compare: (a, b) => byTone(jobTone)(a, b) || a.job_id - b.job_id || a.id - b.id,
    show: (jobs) => jobs.map(jobCard),
    whenEmpty: () => empty("Nothing to serve",
      "A job appears here, with what holds it back, once a trainer reads from ",
      isWorker() ? "this worker" : h("code", {}, `grpc://${dialled()}`), "."),
  },
  snapshots: {
    title: "Snapshots",
    placeholder: "Path or state",
    pageSize: 5,
    text: ({ path, state }) => phrase(path, state),
    compare: (a, b) => byTone(snapshotTone)(a, b) || byName(a.path, b.path),
    show: (snapshots) => h("ul.card.rows", {}, snapshots.map(snapshotRow)),
  },
  warnings: {
    title: "Recent warnings",
    placeholder: "Text",
    pageSize: 5,
    text: ({ text }) => text,
    compare: (a, b) => b.unix_time - a.unix_time,
    show: (warnings) => h("ol.card.rows", {}, warnings.map(warningRow)),
  },
  workers: {
    title: "Workers",
    placeholder: "Address, tag or state",
    pageSize: 25,
    text: (w) => phrase(w.address, workerLabels(w), w.state, condition(w).word),
    compare: compareWorkers,
    show: workerTable,
    whenEmpty: () => empty("No worker has joined", "Start one with ",
      h("code", {}, `feedline worker --dispatcher_address=${dialled()}`)),
  },
};

function listSection([name, { title, placeholder }]) {
  const oninput = () => turnTo(name, 0);
  return h("section", { id: name, "aria-labelledby": `${name}-title` },
    h("header", {},
      h("h2", { id: `${name}-title` }, title),
      h("div.pager", {}),
      h("input", { type: "search", "aria-label": `Filter ${name}`, placeholder, oninput })),
    h("div.items", {}));
}

function showList(name) {
  const list = LISTS[name];
  const all = cluster[name];
  const input = $(`#${name} input`);
  const terms = present(input.value.toLowerCase().split(/\s+/));
  const matches = (item) => terms.every((term) => list.text(item).toLowerCase().includes(term));
  const items = all.filter(matches);
  const lastPage = Math.max(0, Math.ceil(items.length / list.pageSize) - 1);
  list.page = Math.min(list.page ?? 0, lastPage);
  const first = list.page * list.pageSize;
  const shown = items.sort(list.compare).slice(first, first + list.pageSize);

  // A button that is really disabled would lose the focus.
  const turn = (title, page) => h("button", {
    "aria-label": `${title} ${name}`,
    "aria-disabled": page < 0 || page > lastPage,
    onclick: () => turnTo(name, Math.max(0, page)),
  }, title);
  $(`#${name}`).hidden = !all.length && !list.whenEmpty;
  input.hidden = all.length <= 5 && !input.value && input !== document.activeElement;
  patch($(`#${name} .pager`), lastPage > 0 && [
    h("span", {}, `${whole(first + 1)}–${whole(first + shown.length)} of ${whole(items.length)}`),
    turn("Previous", list.page - 1),
    turn("Next", list.page + 1),
  ]);
  const whenNone = all.length ? empty(`No ${name} match “${input.value}”`) : list.whenEmpty?.();
  patch($(`#${name} .items`), items.length ? list.show(shown) : whenNone);
}

function turnTo(name, page) {
  LISTS[name].page = page;
  showList(name);
}

// ---- Polling

function showFreshness() {
  const state = (tone, text) => patch($("#freshness"), h(`span.dot.toned.${tone}`, {}, text));
  if (!cluster) state(failure ? "bad" : "quiet", failure ? "No data" : "Connecting");
  else if (failure || age() > 4) state(failure ? "bad" : "warn", `Data is ${duration(age())} old`);
  else state("good", isSelected($("#report")) ? "Live, except the selection" : "Live");
}

function show() {
  const notice = (title, ...text) =>
    h("p.notice.prose.bad", { key: title }, alarm("bad", title), text);
  patch($("#notices"),
    failure && notice(`Cannot reach the ${cluster?.role ?? "server"}. `, `${failure} `,
      cluster && `What you see is from ${clock(receivedAt / 1000)}. `, "This page keeps trying."),
    cluster?.problem && notice(`The ${cluster.role} is not ready. `, cluster.problem));
  showFreshness();
  document.title = phrase(failure ? "Unreachable" : conclusion(), "Feedline", cluster?.address);
  if (!cluster) return;
  $("#report").hidden = false;
  $("#report").classList.toggle("stale", Boolean(failure));
  const uptime = duration(cluster.uptime_seconds);
  patch($("#server"), `${cluster.role} `, cluster.address, ` · up ${uptime}`);
  patch($("#headline"), headline());
  patch($("#overview"), overview());
  Object.keys(LISTS).forEach(showList);
}

function remember(status) {
  const now = status.unix_time;
  const recent = (series, seconds) =>
    series.filter(({ unix_time: time }) => time < now && time >= now - seconds);
  // The server's history covers the time before the page opened, and any polls that it missed.
  const last = samples.at(-1)?.unix_time ?? 0;
  const missed = status.history.filter((sample) => sample.unix_time > last + 2);
  samples = recent([...samples, ...missed], PLOT_SECONDS.at(-1));
  samples.push({ unix_time: now, ...status.totals });

  // A new epoch carries on its job's trail. After a restart, the ids may be other jobs'.
  const before = status.uptime_seconds >= cluster?.uptime_seconds ? cluster.jobs : [];
  const ofEpoch = new Map(before.map((job) => [job.id, trails.get(job.id)]));
  const ofJob = new Map(before.map((job) => [job.job_id || null, trails.get(job.id)]));
  trails = new Map(status.jobs.map((job) => {
    const trail = recent(ofEpoch.get(job.id) ?? ofJob.get(job.job_id) ?? [], TRAIL_SECONDS);
    const rates = { served: job.elements_per_second, wanted: job.wanted_per_second };
    if (job.tasks_measured) trail.push({ unix_time: now, ...rates });
    return [job.id, trail];
  }));
  cluster = status;
  receivedAt = Date.now();
}

// Returns why there is no new status, or "".
async function refresh() {
  let response;
  try {
    // fetch refuses a relative URL if the page's own has a password in it.
    const url = new URL("status.json", location.origin + location.pathname);
    response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.status === 401) return "It wants another token: reload to enter it.";
    if (!response.ok) return `The answer was HTTP ${response.status}.`;
    remember(await response.json());
    return "";
  } catch (error) {
    if (error.name === "TimeoutError") return `It gave no answer in ${TIMEOUT_MS / 1000} s.`;
    return response ? "The answer was not a Feedline status." : "The connection failed.";
  }
}

let wake = () => {};

async function poll() {
  failure = await refresh();
  // The next poll is arranged first, so that one status that cannot be shown does not end them.
  new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  }).then(poll);
  show();
}

patch($("#lists"), Object.entries(LISTS).map(listSection));
document.onvisibilitychange = () => document.hidden || wake();
setInterval(showFreshness, POLL_MS);
showFreshness();
poll();
