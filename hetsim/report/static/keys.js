// What the keys do in a Gantt chart that has the focus.

function followKeys(view) {
  view.element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !view.loaded) return;
    const action = keyAction(view, event);
    if (!action) return;
    event.preventDefault();
    action();
  });
}

function keyAction(view, { key, shiftKey }) {
  const { axis, track, selected } = view;
  const centre = selected >= 0 ? track.middle(selected) : NaN;
  const zoom = (factor) => () => axis.zoom(factor, centre > axis.from && centre < axis.to ? centre : undefined);
  const zooming = { "+": zoom(1 / 3), "=": zoom(1 / 3), "-": zoom(3), 0: () => axis.move("home") };
  const panning = { ArrowLeft: () => axis.move("earlier"), ArrowRight: () => axis.move("later") };
  if (shiftKey || track.spec.merged) return zooming[key] ?? panning[key];
  const lane = track.lanes[track.lane[selected]];
  const next = {
    ArrowLeft: () => Math.max(selected - 1, lane.first),
    ArrowRight: () => Math.min(selected + 1, lane.last - 1),
    ArrowUp: () => track.beside(selected, -1),
    ArrowDown: () => track.beside(selected, 1),
    Home: () => lane.first,
    End: () => lane.last - 1,
    Enter: () => selected,
  }[key];
  return zooming[key] ?? (next && (() => view.follow(lane ? next() : track.firstBetween(axis.from, axis.to))));
}
