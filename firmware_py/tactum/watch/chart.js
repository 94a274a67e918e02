// A scrolling strip chart, and DOM helpers. Names come from the user's files, so they are always
// inserted as text, never as HTML.

const SPAN_S = 10;
const MAX_GAP_S = 1;  // A longer gap between samples breaks the line.
const COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8a8a8a"];
const MARGIN = { left: 52, top: 8, right: 4, bottom: 20 };

/** Return a new `tag` node with the class `className`. String children become text nodes. */
export function createElement(tag, className = "", ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** Format `value` with 1 to 3 decimals, with an exponent from 1e6, or as a dash if not finite. */
export function formatNumber(value) {
  if (!Number.isFinite(value)) return "–";
  if (Math.abs(value) >= 1e6) return value.toExponential(1);
  const text = value.toFixed(Math.abs(value) >= 100 ? 1 : Math.abs(value) >= 10 ? 2 : 3);
  return Number(text) === 0 ? text.replace("-", "") : text;
}

/** A line chart of the last `SPAN_S` seconds of named series. `section` is its DOM node. */
export class Chart {
  #history = [];
  #legend = createElement("div", "legend");
  #canvas = createElement("canvas");

  constructor(title) {
    this.#canvas.setAttribute("role", "img");
    this.#canvas.setAttribute("aria-label", `${title} over the last ${SPAN_S} seconds`);
    this.section = createElement("section", "", createElement("h2", "", title), this.#legend, this.#canvas);
  }

  /** Append `values`, a Map from series name to value, and redraw. An earlier time resets it. */
  addSample(timeS, values) {
    const isNewRun = timeS < this.#history.at(-1)?.timeS;
    this.#history = isNewRun ? [] : this.#history.filter((row) => row.timeS >= timeS - SPAN_S);
    this.#history.push({ timeS, values });
    this.#legend.replaceChildren(...[...values].map(([name, value], index) => {
      const entry = createElement("span", "", `${name} ${formatNumber(value)}`);
      entry.style.borderColor = COLORS[index % COLORS.length];
      return entry;
    }));
    this.#drawChart(timeS, [...values.keys()]);
  }

  /** Return round, evenly spaced y-axis ticks that cover every value in the history. */
  #computeTicks() {
    const finiteValues = this.#history.flatMap((row) => [...row.values.values()]).filter(Number.isFinite);
    const [low, high] = finiteValues.length ? [Math.min(...finiteValues), Math.max(...finiteValues)] : [0, 0];
    const minStep = Math.max(high - low, Math.abs(high) * 1e-4) / 3 || 1;
    const decade = 10 ** Math.floor(Math.log10(minStep));
    const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= minStep);
    const [first, last] = [Math.floor(low / step - 0.01), Math.ceil(high / step + 0.01)];
    return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
  }

  /** Draw the grid and the series `names`, with the time `nowS` at the right edge. */
  #drawChart(nowS, names) {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    this.#canvas.width = width * devicePixelRatio;
    this.#canvas.height = height * devicePixelRatio;
    const context = this.#canvas.getContext("2d");
    const style = getComputedStyle(this.#canvas);
    const ticks = this.#computeTicks();
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const toPixelX = (timeS) => right + ((timeS - nowS) / SPAN_S) * (right - MARGIN.left);
    const toPixelY = (value) =>
      bottom - ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - MARGIN.top);

    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    context.textAlign = "right";
    for (const tick of ticks) {
      context.fillStyle = style.getPropertyValue("--rule");
      context.fillRect(MARGIN.left, Math.round(toPixelY(tick)), right - MARGIN.left, 1);
      context.fillStyle = style.getPropertyValue("--muted");
      context.fillText(Number(tick.toPrecision(6)), MARGIN.left - 6, toPixelY(tick));
    }
    for (let agoS = 0; agoS <= SPAN_S; agoS += 2) {
      context.textAlign = agoS ? "center" : "right";
      context.fillText(agoS ? `−${agoS} s` : "now", toPixelX(nowS - agoS), height - 7);
    }

    context.lineWidth = 1.5;
    context.lineJoin = "round";
    names.forEach((name, index) => {
      context.strokeStyle = COLORS[index % COLORS.length];
      context.beginPath();
      let previousTimeS = -Infinity;
      for (const { timeS, values } of this.#history) {
        const value = values.get(name);
        const hasValue = Number.isFinite(value);
        const method = timeS - previousTimeS > MAX_GAP_S ? "moveTo" : "lineTo";
        if (hasValue) context[method](toPixelX(timeS), toPixelY(value));
        previousTimeS = hasValue ? timeS : -Infinity;
      }
      context.stroke();
    });
  }
}
