// What the mouse and fingers do on a chart that has a time axis. Plotly itself handles dragging.

const DOUBLE_CLICK = { milliseconds: 500, pixels: 16 };
const CLICK_DELAY = 250; // milliseconds in which a second click can still make it a double click
const LEAST_SWIPE = 6; // pixels

// Plotly would take every touch for a drag, and no chart could then scroll the page.
document.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });

/** `onClick(event)` handles a single click, and returns a function that takes its effect back. */
function followGestures(chart, axis, onClick = () => undefined) {
  followClicks(chart, axis, onClick);
  followFingers(chart, axis);
  const onWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    axis.zoom(Math.exp(Math.max(-1, Math.min(1, event.deltaY / 200))), axis.timeAt(chart, event));
  };
  chart.addEventListener("wheel", onWheel, { passive: false });
}

function followClicks(chart, axis, onClick) {
  const near = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) < DOUBLE_CLICK.pixels;
  let [press, last] = [null, null];
  const clicked = (event) => {
    press = null;
    clearTimeout(last?.timer);
    if (last && event.timeStamp - last.event.timeStamp < DOUBLE_CLICK.milliseconds && near(event, last.event)) {
      last.undo?.();
      last = null;
      axis.toggleZoom(axis.timeAt(chart, event));
    } else {
      const click = { event, timer: setTimeout(() => (click.undo = onClick(event)), CLICK_DELAY) };
      last = click;
    }
  };
  chart.addEventListener("pointerdown", (event) => {
    press = event.isPrimary && !event.target.closest(".legend") ? event : null;
  });
  // Browsers send no click for a tap that follows a swipe, so a tap counts when the finger lifts.
  chart.addEventListener("pointerup", (event) => press?.pointerType === "touch" && near(event, press) && clicked(event));
  chart.addEventListener("click", (event) => press && press.pointerType !== "touch" && clicked(event));
}

/** One finger pans and two zoom. The style sheet leaves vertical swipes to the browser. */
function followFingers(chart, axis) {
  const fingers = new Map(); // where each came down, and where it is now
  let start = null;
  const restart = () => {
    for (const finger of fingers.values()) finger.from = finger.x;
    start = { from: axis.from, to: axis.to };
  };
  chart.addEventListener("pointerdown", ({ pointerType, pointerId, clientX }) => {
    if (pointerType !== "touch") return;
    chart.setPointerCapture(pointerId);
    fingers.set(pointerId, { x: clientX });
    restart();
  });
  for (const type of ["pointerup", "pointercancel"]) {
    chart.addEventListener(type, ({ pointerId }) => fingers.delete(pointerId) && restart());
  }
  chart.addEventListener("pointermove", ({ pointerId, clientX }) => {
    if (!fingers.has(pointerId)) return;
    fingers.get(pointerId).x = clientX;
    const [one, other = one] = fingers.values();
    if (one === other && Math.abs(one.x - one.from) < LEAST_SWIPE) return;
    const apart = (key) => Math.max(Math.abs(one[key] - other[key]), 20);
    const middle = (key) => axis.shareAt(chart, (one[key] + other[key]) / 2);
    const length = ((start.to - start.from) * apart("from")) / apart("x");
    const from = start.from + middle("from") * (start.to - start.from) - middle("x") * length;
    axis.show(from, from + length);
  });
}
