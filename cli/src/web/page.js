// Users' text only ever becomes text nodes, never markup.
import { Chart } from "./chart.js";

const byId = (id) => document.getElementById(id);
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
const date = (seconds) => (seconds === null ? "" : dates.format(seconds * 1000));

const secret = document.querySelector("meta[name=secret]").content;
if (secret) sessionStorage.setItem("secret", secret);
history.replaceState(null, "", "/" + location.hash);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(path, parameters) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("secret")}` };
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, { headers }).catch(() => {
    throw new Error("`berth web` is no longer running.");
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

const address = (subject, name) => "#" + new URLSearchParams({ subject, name });
const selection = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const select = (subject, name) => (location.hash = address(subject, name));
const chart = new Chart(byId("chart"), select, (zoomed) => (byId("all-nodes").disabled = !zoomed));

function fillTable(id, subject, rows, total) {
  const row = ([name, ...cells]) => {
    const link = element("a", { href: address(subject, name) }, name);
    return element("tr", {}, element("td", {}, link), ...cells.map((text) => element("td", { title: text }, text)));
  };
  // Rows that stay the same keep the keyboard's focus.
  const [body, content] = [byId(id), JSON.stringify(rows)];
  if (body.content !== content) body.replaceChildren(...rows.map(row));
  body.content = content;
  byId(`${id}-note`).textContent = total === 0 ? "none" : rows.length < total ? `${rows.length} of ${total}` : total;
}

function show(data) {
  const { running, pending, jobs, reservations } = data.counts;
  byId("cluster").textContent = data.cluster.cluster_name;
  byId("summary").textContent = `${data.nodes.length} nodes, ${running} running, ${pending} pending, at ${date(data.now)}`;
  const controller = ({ name, role, responding, address }) =>
    element("li", { className: responding ? role : "silent", title: address }, `${name} ${responding ? role : "not responding"}`);
  byId("controllers").replaceChildren(...data.cluster.controllers.map(controller));
  const reservation = (r) => [r.name, r.state, date(r.window[0]), date(r.window[1]), r.nodes, r.flags];
  fillTable("reservations", "reservation", data.reservations.map(reservation), reservations);
  const job = (j) => [j.id, j.name, j.user, j.state, date(j.start), j.limit, j.where];
  fillTable("jobs", "job", data.jobs.map(job), jobs);
  document.querySelector("main").hidden = false;
  chart.show(data);
}

async function explain() {
  const [wanted, hash] = [selection(), location.hash];
  if (!wanted.subject) return;
  chart.highlight(wanted);
  const parts = [element("h2", {}, `${wanted.subject} ${wanted.name}`)];
  try {
    const why = await ask("why", wanted);
    parts.push(...why.sentences.map((sentence) => element("p", {}, sentence)));
    if (why.trace_url) parts.push(element("a", { href: why.trace_url, target: "_blank" }, "Open its trace"));
    const event = ({ time, event }) => element("p", {}, element("time", {}, dates.format(new Date(time))), event);
    parts.push(...why.history.slice(-50).reverse().map(event));
  } catch (error) {
    parts.push(element("p", {}, error.message));
  }
  if (hash === location.hash) byId("why").replaceChildren(...parts);
}

let timer;
async function refresh() {
  clearTimeout(timer);
  const [begun, hours] = [performance.now(), byId("hours").value];
  try {
    const data = await ask("overview", { hours });
    if (hours === byId("hours").value) show(data);
    byId("error").hidden = true;
    await explain();
  } catch (error) {
    Object.assign(byId("error"), { hidden: false, textContent: error.message });
  }
  // A large cluster is asked less often, and a hidden tab does not ask at all.
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh(), Math.max(5000, 20 * (performance.now() - begun)));
}

byId("find").addEventListener("keydown", ({ key, target }) => {
  const name = target.value.trim();
  if (key !== "Enter" || !name) return;
  select(chart.zoomTo(name) ? "node" : /^\d+(_\d+)?$/.test(name) ? "job" : "reservation", name);
});
byId("all-nodes").addEventListener("click", () => chart.zoom(null));
byId("hours").addEventListener("change", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
window.addEventListener("hashchange", explain);
refresh();
