// The status page. Whatever comes from the server goes in as text nodes, never as markup.

const REFRESH_MS = 1000;
const PLOT_STEP_MS = 30_000;
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

function withShare(made, share) {
  made.style.setProperty("--share", `${100 * share}%`);
  return made;
}

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const whole = new Intl.NumberFormat("en").format;

function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${digits(value / size)} ${unit}`;
}

const bytes = (count) => scaled(count, [[1, "B"], [1e3, "kB"], [1e6, "MB"], [1e9, "GB"]]);
const time = (us) => scaled(us, [[1, "µs"], [1e3, "ms"], [1e6, "s"], [6e7, "min"], [36e8, "h"], [864e8, "days"]]);

// The login stays in its field. A header takes bytes, so its text goes as UTF-8.
let login = "";

async function command(name, parameters = {}) {
  const utf8 = String.fromCharCode(...new TextEncoder().encode(login));
  const response = await fetch(`${document.body.dataset.commands}/${name}?${new URLSearchParams(parameters)}`, {
    headers: login ? { Authorization: `digest ${utf8}` } : {},
    signal: AbortSignal.timeout(10_000),
  });
  const answer = await response.json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

function link(path, text = path) {
  return path ? Object.assign(element("a", "", text), { href: `#${encodeURIComponent(path)}`, title: path }) : "";
}

// Each column is a heading, a class and a row's cell. Rows are shaded by their weight.
function fillTable(id, rows, columns, empty, weight = () => 0) {
  const table = byId(id);
  // Replacing the rows would drop a selection that someone is about to copy.
  if (!getSelection().isCollapsed && table.contains(getSelection().anchorNode)) return;
  const most = Math.max(1, ...rows.map(weight));
  const head = element("tr", "", ...columns.map(([heading, kind]) => element("th", kind, heading)));
  const cells = (row) => columns.map(([, kind, cell]) => element("td", kind, cell(row)));
  const body = rows.map((row) => withShare(element("tr", "", ...cells(row)), weight(row) / most));
  table.replaceChildren(...(rows.length ? [head, ...body] : [element("tr", "", element("td", "quiet", empty))]));
}

function plot(id, history, columns, label) {
  const svg = byId(id);
  const [left, width, height] = [52, svg.clientWidth, svg.clientHeight - 16];
  const most = Math.max(1, ...history.flatMap((point) => columns.map((column) => point[column])));
  const power = 10 ** Math.floor(Math.log10(most));
  const top = power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= most);
  const now = history.at(-1)?.[0];
  const span = PLOT_STEP_MS * Math.min(4, Math.ceil((now - history[0]?.[0]) / PLOT_STEP_MS) || 1);
  const x = (at) => Math.max(left, width - ((now - at) / span) * (width - left));
  const y = (value) => height - (value / top) * (height - 6);
  const grid = [0, top / 2, top].flatMap((value) => [
    shape("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, value ? label(value) : "0"),
  ]);
  const times = [[left, "start", `${time(span * 1000)} ago`], [width, "end", "now"]].map(([x, anchor, text]) =>
    shape("text", { x, y: height + 15, "text-anchor": anchor }, text));
  const lines = columns.map((column, index) => {
    const step = (point, at) => {
      const verb = history[at - 1]?.[column] == null ? "M" : "L";
      return point[column] === null ? "" : `${verb}${x(point[0])} ${y(point[column])}h0`;
    };
    return shape("path", { class: ["first", "second"][index], d: history.map(step).join("") });
  });
  svg.replaceChildren(...grid, ...times, ...lines);
}

function showHealth(mode, warnings) {
  Object.assign(byId("mode"), { textContent: mode, className: `badge ${warnings.length ? "bad" : "good"}` });
  byId("warnings").replaceChildren(...warnings.map((warning) => element("li", "", warning)));
}

function showStatus(status) {
  showHealth(status.mode ?? "not serving", status.warnings);
  document.title = `${status.host} · ${status.mode ?? "not serving"} · Rookery`;
  byId("identity").textContent = `${status.host} · ${status.version} · up ${time(status.uptime_ms * 1000)}`;
  const [, reads = 0, writes = 0, , p99] = status.history.at(-1) ?? [];
  const figures = {
    "Requests a second": compact(reads + writes),
    "99th percentile": p99 == null ? "–" : time(p99),
    "In flight": whole(status.outstanding),
    Connections: whole(status.connections),
    Sessions: whole(status.sessions),
    Nodes: whole(status.nodes),
    Watches: whole(status.watches),
    Zxid: status.zxid,
  };
  byId("figures").replaceChildren(...Object.entries(figures).map(([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", value))));
  plot("throughput", status.history, [1, 2], compact);
  plot("latency", status.history, [3, 4], time);
  byId("stages").replaceChildren(...status.stages.map(({ name, busy, queue_us, batch }) =>
    element("li", "",
      element("b", "", element("span", "", name), `${Math.round(100 * busy)}%`),
      withShare(element("div", `bar ${busy > 0.85 ? "bad" : "first"}`), busy),
      element("span", "quiet", batch ? `waits ${time(Math.round(queue_us))} · ${batch.toFixed(1)} a turn` : "idle"))));
  fillTable("members", status.members, [
    ["Member", "", (it) => `server.${it.id}`],
    ["Address", "name", (it) => it.address],
    ["Role", "", (it) => (it.is_leader ? "leader" : it.role.replace("participant", "follower"))],
    ["Link", "", (it) => (it.is_me ? "this one" : element("span", it.is_linked ? "good" : "bad", it.is_linked ? "up" : "down"))],
    ["Lag", "number", (it) => (it.lag_entries === null ? "–" : whole(it.lag_entries))],
  ], "This server is standalone.");
}

function showLoad({ paths, sessions }) {
  const rates = [
    ["Reads/s", "number", (it) => compact(it.reads_per_second)],
    ["Writes/s", "number", (it) => compact(it.writes_per_second)],
  ];
  const session = (it) => it.session;
  const weight = (it) => it.reads_per_second + it.writes_per_second;
  fillTable("paths", paths, [
    ["Path", "name", (it) => link(it.path)],
    ["Mostly from", "id", session],
    ...rates,
    ["Data/s", "number", (it) => bytes(it.bytes_per_second)],
  ], "No requests.", weight);
  fillTable("sessions", sessions, [
    ["Session", "id", session],
    ["Address", "id", (it) => it.address],
    ["Mostly on", "name", (it) => link(it.path) || it.operation],
    ...rates,
  ], "No requests.", weight);
}

async function showSubtrees() {
  const { subtrees = [], message = "None." } = await command("subtrees").catch((error) => error);
  fillTable("subtrees", subtrees, [
    ["Path", "name", (it) => link(it.path)],
    ["Children", "number", (it) => whole(it.children)],
    ["Nodes below", "number", (it) => whole(it.descendants)],
  ], message, (it) => it.descendants);
}

function describe(node) {
  const hidden = node.num_children > node.children.length ? ` (${whole(node.children.length)} shown)` : "";
  return [
    `${whole(node.num_children)} children${hidden}`,
    `${bytes(node.data_length)} of data${node.data_length > 65536 ? " (the start is shown)" : ""}`,
    `version ${node.version}`,
    node.mtime && `changed ${new Date(node.mtime).toLocaleString()} at zxid ${node.mzxid}`,
    node.ephemeral_owner && `ephemeral, owned by ${node.ephemeral_owner}`,
  ].filter(Boolean).join(" · ");
}

const shownPath = () => new URLSearchParams(`path=${location.hash.slice(1)}`).get("path") || "/";

async function showNode() {
  const path = (byId("path").value = shownPath());
  const node = await command("node", { path }).catch((error) => error);
  if (path !== shownPath()) return;
  const failed = node instanceof Error;
  Object.assign(byId("about"), { textContent: failed ? node.message : describe(node), className: failed ? "bad" : "quiet" });
  byId("data").textContent = node.data ?? "";
  const child = (name) => element("li", "", link(`${path.replace(/\/$/, "")}/${name}`, name));
  byId("children").replaceChildren(...(node.children ?? []).map(child));
}

function open(path) {
  login = byId("login").value;
  location.hash = encodeURIComponent(path);
  showNode();
}

async function refresh() {
  try {
    if (!document.hidden) {
      const [status, load] = await Promise.all([command("status"), command("load"), showSubtrees()]);
      showStatus(status);
      showLoad(load);
      document.body.classList.remove("stale");
    }
  } catch (error) {
    showHealth("unreachable", [`The server does not answer, so this is out of date: ${error.message}`]);
    document.body.classList.add("stale");
  }
  setTimeout(refresh, REFRESH_MS);
}

byId("open").addEventListener("submit", (event) => {
  event.preventDefault();
  open(byId("path").value.replace(/(.)\/$/, "$1"));
});
byId("up").addEventListener("click", () => open(shownPath().replace(/\/[^/]*$/, "") || "/"));
addEventListener("hashchange", () => showNode().then(() => byId("browser").scrollIntoView({ block: "nearest" })));
showNode();
refresh();
