// Polls the watch server for the rig's status, and renders it.

import { Chart, createElement, formatNumber } from "./chart.js";

const POLL_INTERVAL_MS = 50;
const RETRY_INTERVAL_MS = 500;
const REQUEST_TIMEOUT_MS = 2000;
const BAR_SPAN_NATS = 1000;  // Log scale: a score this far below the maximum has no bar.
const MAX_FAULT_ROWS = 20;

const findNode = (selector) => document.querySelector(selector);
const createCell = (content) => createElement("td", "", content);
const createNumberCell = (text) => createElement("td", "number", text);
const charts = new Map();
let activeFaults = [];
let shownAlarms = "";

/** Show the rig's state in the header and the title, and each alarm text below the header. */
function showState(state, alarms) {
  if (findNode("#state").dataset.state !== state) {
    findNode("#state").textContent = findNode("#state").dataset.state = state;
    document.title = `Tactum: ${state}`;
  }
  // Update only on a change, so that the text stays selectable and is announced once.
  if (shownAlarms !== alarms.join("\n")) {
    shownAlarms = alarms.join("\n");
    findNode("#alarms").replaceChildren(...alarms.map((text) => createElement("p", "alarm", text)));
  }
}

/** Replace the rows of the table in the selector `section`, and hide the section if empty. */
function fillTable(section, rows) {
  findNode(section).hidden = rows.length === 0;
  findNode(`${section} tbody`).replaceChildren(...rows);
}

/** Return the title of the chart that a sensor channel belongs in, such as "Force [N]". */
function formatChannelTitle(name, unit) {
  const kind = /^f[xyz]$/.test(name) ? "Force" : /^t[xyz]$/.test(name) ? "Torque" : "Sensor";
  return unit ? `${kind} [${unit}]` : kind;
}

/** Append the sensor, feedback and position values to one chart per quantity and unit. */
function showCharts(status) {
  const groups = new Map();
  const addSeries = (title, name, value) => groups.set(title, (groups.get(title) ?? new Map()).set(name, value));
  for (const [name, value] of Object.entries(status.sample ?? {})) {
    // During a sensor problem the status repeats the last valid sample, so plot a gap instead.
    addSeries(formatChannelTitle(name, status.units[name]), name, status.sensor_problem ? null : value);
  }
  for (const [name, value] of Object.entries(status.feedback ?? {})) {
    addSeries("Feedback", name, status.sensor_problem ? null : value);
  }
  for (const [name, axis] of Object.entries(status.axes)) addSeries(`Position [${axis.unit}]`, name, axis.position);
  if (JSON.stringify([...charts.keys()]) !== JSON.stringify([...groups.keys()])) {
    charts.clear();
    for (const title of groups.keys()) charts.set(title, new Chart(title));
    findNode("#charts").replaceChildren(...[...charts.values()].map((chart) => chart.section));
  }
  for (const [title, values] of groups) charts.get(title).addSample(status.time_s, values);
}

/** Show the current gesture, its confidence, every gesture's score, and the guidance. */
function showGestures(status) {
  const scores = Object.entries(status.scores ?? {});
  const maxScore = Math.max(...scores.map(([, nats]) => nats ?? -Infinity));
  fillTable("#gestures", scores.map(([name, nats]) => {
    const bar = createElement("div", "bar");
    const shortfall = nats === null ? 1 : Math.log1p(maxScore - nats) / Math.log1p(BAR_SPAN_NATS);
    bar.style.width = `${100 * Math.max(0, 1 - shortfall)}%`;
    const score = createNumberCell(nats?.toFixed(1) ?? "–");
    return createElement("tr", name === status.gesture ? "chosen" : "", createCell(name), createCell(bar), score);
  }));
  findNode("#gesture").textContent = status.sensor_problem ? "–" : status.gesture;
  const notes = status.confidence ? [`${Math.floor(100 * status.confidence)}% confidence`] : [];
  if (!status.obeys_gestures) notes.push("not acted on");
  findNode("#confidence").textContent = status.sensor_problem ? "" : notes.join(", ");
  fillTable("#guidance", Object.entries(status.guidance ?? {}).map(
    ([name, value]) => createElement("tr", "", createCell(name), createNumberCell(formatNumber(value))),
  ));
}

/** Show each axis's position, following error, effort and mode. */
function showAxes(status) {
  fillTable("#axes", Object.entries(status.axes).map(([name, axis]) => {
    const notes = [axis.mode, axis.homed ? "homed" : "not homed"];
    if (axis.on_switch) notes.push("on its switch");
    if (axis.illegal_transitions) notes.push("lost counts");
    return createElement(
      "tr", "", createCell(name),
      createNumberCell(`${formatNumber(axis.position)} ${axis.unit}`),
      createNumberCell(formatNumber(axis.setpoint - axis.position)),
      createNumberCell(`${Math.round(100 * axis.effort) || 0}%`),
      createCell(notes.join(", ")),
    );
  }));
}

/** Add new faults to the history table, which keeps them visible after the rig recovers. */
function updateFaultHistory(faults) {
  const rows = [...findNode("#history tbody").rows];
  for (const text of faults.filter((fault) => !activeFaults.includes(fault))) {
    rows.unshift(createElement("tr", "", createNumberCell(new Date().toLocaleTimeString()), createCell(text)));
  }
  if (rows.length !== findNode("#history tbody").rows.length || !rows.length) {
    fillTable("#history", rows.slice(0, MAX_FAULT_ROWS));
  }
  activeFaults = faults;
}

function formatStepProgress({ state, done, total, name, action }) {
  return state === "done" ? "all steps done" : `step ${done + 1} of ${total} (${name ?? action}) ${state.replace("_", " ")}`;
}

function showStatus(status) {
  const faults = status.faults.map(
    ({ name, axes, meaning }) => `${name}${axes.length ? ` on ${axes.join(", ")}` : ""}: ${meaning}`,
  );
  const sensor = status.sensor_problem && `sensor: ${status.sensor_problem}`;
  showState(status.state, [...new Set(sensor ? [...faults, sensor] : faults)]);
  const notes = [`${status.time_s.toFixed(1)} s`];
  if (status.steps) notes.push(formatStepProgress(status.steps));
  if (status.backend) notes.push(status.backend === "sim" ? "simulated" : `${status.backend} back end`);
  if (status.loop?.overruns) notes.push(`${status.loop.overruns} overruns`);
  findNode("#run").textContent = notes.join(" · ");
  findNode("main").hidden = false;
  showCharts(status);
  showGestures(status);
  showAxes(status);
  updateFaultHistory(faults);
}

/** Return the server's `{status}` or `{problem}`. A failed request also gives `{problem}`. */
async function fetchStatus() {
  try {
    return await (await fetch("status", { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) })).json();
  } catch {
    return { problem: "No answer. Check that 'tactum watch' and the rig are still running." };
  }
}

/** Fetch and render the status, and schedule the next poll. */
async function refreshPage() {
  const { status, problem } = await fetchStatus();
  setTimeout(refreshPage, status ? POLL_INTERVAL_MS : RETRY_INTERVAL_MS);
  findNode("main").classList.toggle("stale", !status);
  if (status) showStatus(status);
  else showState("no data", [problem]);
}

refreshPage();
