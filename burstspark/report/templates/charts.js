// Bar charts over a span of intervals. An SVG is one unit wide per interval and stretches, so it prints at any width.
// User text is only ever set as text content: these scripts never parse a string as markup.

const LABEL_WIDTH = 84; // pixels per axis label
const MIN_PEAK_HEIGHT = 0.12; // of a row's height
const MAX_GAPPED_BARS = 130; // above this count, bars are drawn without gaps
const MAX_BARS = 1000; // in a longer span, a bar shows the maximum of several intervals

const formatNumber = (value) => value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
const formatCount = (count, plural) => `${formatNumber(count)} ${count === 1 ? plural.replace(/ies$/, "y").replace(/s$/, "") : plural}`;
const formatPercent = (share) =>
  share < 0.001 ? "under 0.1%" : `${share >= 0.0995 ? Math.round(100 * share) : Number((100 * share).toFixed(1))}%`;
const getSpanLength = ([first, last]) => last - first + 1;
const isWithin = (interval, [first, last]) => first <= interval && interval <= last;
const getMaximum = (values) => values.reduce((maximum, value) => Math.max(maximum, value ?? 0), 0);

function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function createSvgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function createSvg(span, ...shapes) {
  return createSvgElement("svg", { viewBox: `${span[0]} 0 ${getSpanLength(span)} 100`, preserveAspectRatio: "none" }, ...shapes);
}

function getPoints(curve, span) {
  const points = curve.at.map((interval, index) => ({ interval, observed: curve.observed[index], expected: curve.expected[index] }));
  return points.filter(({ interval }) => isWithin(interval, span));
}

function createBars(className, points, span, yMax) {
  const gap = getSpanLength(span) > MAX_GAPPED_BARS ? 0 : 0.1;
  const width = Math.ceil(getSpanLength(span) / MAX_BARS);
  const bars = Map.groupBy(points.filter(({ observed }) => observed > 0), ({ interval }) => interval - ((interval - span[0]) % width));
  const getHeight = (members) => (100 * getMaximum(members.map(({ observed }) => observed))) / yMax;
  const formatBar = ([start, members]) => `M${start + gap} 100V${100 - getHeight(members)}h${width - 2 * gap}V100z`;
  return createSvgElement("path", { class: className, d: [...bars].map(formatBar).join("") });
}

function createBand(className, [first, last]) {
  return createSvgElement("rect", { class: className, x: first, width: last - first + 1, height: 100 });
}

/** Intervals with no count have no stored expected value, so the line interpolates across them. */
function createExpectedLine(points, yMax) {
  const known = points.filter(({ expected }) => expected != null);
  const steps = known.map(({ interval, expected }, index) => `${index ? "L" : "M"}${interval} ${100 - (100 * expected) / yMax}h1`);
  return createSvgElement("path", { class: "expected", d: steps.join("") });
}

/** A tick's x coordinate: the centre of its bar or, in a long span, the start of its interval. */
const getTickPosition = (interval, span) => (getSpanLength(span) > MAX_GAPPED_BARS ? interval : interval + 0.5);

function fitTicks(container, span) {
  return computeTicks(span, Math.max(2, Math.floor(container.clientWidth / LABEL_WIDTH)));
}

function createAxis(span, ticks) {
  const labels = ticks.map(([interval, text]) => {
    const share = (getTickPosition(interval, span) - span[0]) / getSpanLength(span);
    const label = createElement("span", { className: share < 0.05 ? "first" : share > 0.95 ? "last" : "" }, text);
    label.style.left = `${100 * share}%`;
    return label;
  });
  return createElement("div", { className: "axis" }, ...labels);
}

/** A row's counts on its list's shared axis. Peak heights use a square-root scale, or most would be invisible. */
function createSparkline(row, curve, { span, ticks, maxPeak }) {
  const gridPath = ticks.map(([interval]) => `M${getTickPosition(interval, span)} 0V100`).join("");
  const lines = createSvgElement("path", { class: "grid", d: gridPath });
  const peak = getMaximum(curve.observed);
  const yMax = peak / Math.max(MIN_PEAK_HEIGHT, Math.sqrt(peak / maxPeak));
  const svg = createSvg(span, lines, createBand("period", row.period), createBars("own", getPoints(curve, span), span, yMax));
  svg.classList.add("spark");
  return svg;
}

/** A round number at or above `value`, whose half is round too. */
function roundAxisMaximum(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

function getPointerInterval(event, plot, span) {
  const { left, width } = plot.getBoundingClientRect();
  const interval = span[0] + Math.floor(((event.clientX - left) / width) * getSpanLength(span));
  return Math.min(span[1], Math.max(span[0], interval));
}

/** Draw `curve` in `container`, colouring the intervals where `isHighlighted` holds. Returns the plot element. */
function drawChart(container, curve, span, isHighlighted, legend = []) {
  const points = getPoints(curve, span);
  const yMax = roundAxisMaximum(getMaximum(points.flatMap(({ observed, expected }) => [observed, expected])));
  const cursor = createBand("cursor", [-2, -2]);
  const svg = createSvg(
    span,
    cursor,
    createSvgElement("path", { class: "grid", d: `M${span[0]} 0h${getSpanLength(span)}M${span[0]} 50h${getSpanLength(span)}` }),
    createBars("other", points.filter(({ interval }) => !isHighlighted(interval)), span, yMax),
    createBars("own", points.filter(({ interval }) => isHighlighted(interval)), span, yMax),
    createExpectedLine(points, yMax),
  );
  const scale = [yMax, yMax / 2].map((value) => createElement("span", { className: "scale" }, formatNumber(value)));
  const plot = createElement("div", { className: "plot", role: "img", ariaLabel: `${curve.title}. Arrow keys read its values`, tabIndex: 0 }, svg, ...scale);
  const readout = createElement("span", { className: "reading", ariaLive: "polite" });
  const entries = legend.map(([kind, text]) => createElement("span", { className: `key ${kind}` }, text));
  const caption = createElement("figcaption", {}, createElement("b", {}, curve.title), ...entries, readout);
  container.append(createElement("figure", {}, caption, plot, createAxis(span, fitTicks(container, span))));

  let selected = null;
  const selectInterval = (interval) => {
    selected = interval;
    const { observed = 0, expected } = points.find((point) => point.interval === interval) ?? {};
    const suffix = expected == null ? "" : `, ${formatNumber(expected)} expected`;
    readout.textContent = interval === null ? "" : `${formatInterval(interval)}: ${formatNumber(observed)}${suffix}`;
    cursor.setAttribute("x", interval ?? -2);
  };
  const highest = points.reduce((best, point) => (point.observed > best.observed ? point : best), { interval: span[0], observed: 0 });
  for (const name of ["pointermove", "pointerdown"]) {
    plot.addEventListener(name, (event) => selectInterval(getPointerInterval(event, plot, span)));
  }
  plot.onpointerleave = (event) => event.pointerType === "mouse" && selectInterval(null); // a finger leaves when it lifts
  plot.onfocus = () => plot.matches(":focus-visible") && selectInterval(highest.interval);
  plot.onblur = () => selectInterval(null);
  plot.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step) return;
    event.preventDefault();
    selectInterval(Math.min(span[1], Math.max(span[0], (selected ?? highest.interval) + step)));
  };
  return plot;
}

/** Call `onSelect` with the span of intervals that the user drags across. */
function onDrag(plot, span, onSelect) {
  plot.onpointerdown = (downEvent) => {
    if (downEvent.button) return;
    const from = getPointerInterval(downEvent, plot, span);
    const getSelectedSpan = (event) => [from, getPointerInterval(event, plot, span)].sort((a, b) => a - b);
    let highlight = plot.firstChild.appendChild(createBand("chosen", getSelectedSpan(downEvent)));
    const controller = new AbortController();
    const addListener = (name, listener) => plot.addEventListener(name, listener, { signal: controller.signal });
    plot.setPointerCapture(downEvent.pointerId);
    addListener("pointermove", (event) => highlight.replaceWith((highlight = createBand("chosen", getSelectedSpan(event)))));
    const isTap = (event) => event.pointerType !== "mouse" && getSpanLength(getSelectedSpan(event)) === 1; // reads a value
    addListener("pointerup", (event) => isTap(event) || onSelect(getSelectedSpan(event)));
    addListener("lostpointercapture", () => {
      highlight.remove();
      controller.abort();
    });
  };
}
