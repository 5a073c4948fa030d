"use strict";
// The result's intervals. Its wall-clock times are handled as UTC, so the viewer's time zone has no effect.

const data = JSON.parse(document.getElementById("data").textContent);
const fullSpan = [data.firstRetained, data.volume.length - 1];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const WEEKDAYS = "Sun Mon Tue Wed Thu Fri Sat".split(" ");
const [MINUTE, HOUR, DAY] = [6e4, 36e5, 864e5];

const starts = []; // of each interval, and the end of the last
for (const [minutes, count] of data.boundarySteps) {
  for (let index = 0; index < count; index++) starts.push(new Date(Number(starts.at(-1) ?? 0) + minutes * MINUTE));
}
const hasTime = (text) => text.length > 10;
const parseInput = (text) => Date.parse(hasTime(text) ? `${text}Z` : text);
const formatInput = (time) => time.toISOString().slice(0, data.hasClockTimes ? 16 : 10);
const formatTime = (time) => time.toISOString().slice(11, 16);
const formatYear = (time) => String(time.getUTCFullYear());
const formatMonth = (time) => `${MONTHS[time.getUTCMonth()]} ${formatYear(time)}`;
const formatDay = (time) => `${time.getUTCDate()} ${MONTHS[time.getUTCMonth()]}`;
const formatDate = (time) => `${formatDay(time)} ${formatYear(time)}`;

function formatInterval(interval) {
  const time = starts[interval];
  const day = `${WEEKDAYS[time.getUTCDay()]} ${formatDate(time)}`;
  if (data.hasClockTimes) return `${day}, ${formatTime(time)}`;
  const names = { day, week: `Week of ${formatDate(time)}`, month: formatMonth(time) };
  return names[data.interval] ?? formatYear(time);
}

/** The span of intervals that overlap the dates `from` to `to`, inclusive, with or without times. Null if there are none. */
function datesToSpan(from, to) {
  const fromTime = from ? parseInput(from) : -Infinity;
  const endTime = to ? parseInput(to) + (hasTime(to) ? MINUTE : DAY) : Infinity;
  const first = starts.findIndex((end, interval) => interval > data.firstRetained && end > fromTime) - 1;
  const last = starts.findLastIndex((start, interval) => interval <= fullSpan[1] && start < endTime);
  return first >= 0 && first <= last ? [first, last] : null;
}

/** The inverse of `datesToSpan`: the values of the date inputs for a span. */
function spanToDates([first, last]) {
  return { from: formatInput(starts[first]), to: formatInput(new Date(starts[last + 1] - MINUTE)) };
}

// Tick scales, finest first: the coarsest interval supported, a function whose floor changes at a tick, a formatter.
const getMonthIndex = (time) => time.getUTCFullYear() * 12 + time.getUTCMonth();
const formatHourTick = (time) => (time % DAY ? formatTime(time) : formatDay(time));
const TICK_SCALES = [
  ...Object.entries({ minute: [1, 2], "5min": [5, 10], "15min": [15, 30] }).flatMap(([unit, steps]) =>
    steps.map((minutes) => [unit, (time) => time / (minutes * MINUTE), formatHourTick]),
  ),
  ...[1, 3, 6, 12].map((hours) => ["hour", (time) => time / (hours * HOUR), formatHourTick]),
  ...[1, 2, 3].map((days) => ["day", (time) => time / (days * DAY), formatDay]),
  ...[7, 14].map((days) => ["week", (time) => (time / DAY + 3) / days, formatDay]), // day 0 was a Thursday
  ...[1, 2, 3, 6].map((months) => ["month", (time) => getMonthIndex(time) / months, formatMonth]),
  ...[1, 2, 5, 10, 50, 500].map((years) => ["year", (time) => time.getUTCFullYear() / years, formatYear]),
];

/** At most `maxTicks` ticks for a span, each an interval and its label. */
function computeTicks([first, last], maxTicks) {
  let finerTicks = [];
  for (const [, getStep, formatLabel] of TICK_SCALES.slice(TICK_SCALES.findIndex(([unit]) => unit === data.interval))) {
    const ticks = [];
    for (let interval = first; interval <= last && ticks.length <= maxTicks; interval++) {
      const previous = interval ? starts[interval - 1] : new Date(starts[0] - MINUTE);
      if (Math.floor(getStep(starts[interval])) !== Math.floor(getStep(previous))) ticks.push([interval, formatLabel(starts[interval])]);
    }
    if (ticks.length <= maxTicks) return ticks.length ? ticks : finerTicks.slice(0, 1);
    finerTicks = ticks;
  }
  return [];
}
