// Nodes against time, on a canvas. Its size does not depend on the cluster's: rows get thinner, and a drag zooms in.

const AXIS = 22;
const TALLEST = 480;
const THICKEST_ROW = 34;
const TEXT = 13;
const TICK_MINUTES = [5, 10, 30, 60, 180, 360, 720, 1440, 2880, 7200];
const IN_SERVICE = ["idle", "busy"];

export class Chart {
  constructor(canvas, onSelect, onZoom) {
    Object.assign(this, { canvas, onZoom, range: null, selected: {}, boxes: [] });
    const under = ({ offsetX: x, offsetY: y }) =>
      this.boxes.findLast((box) => x >= box.x && x <= box.x + box.w && y >= box.y && y <= box.y + box.h)?.item ??
      this.nodeAt(y);
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.dragFrom = event.offsetY;
    });
    canvas.addEventListener("pointermove", (event) => {
      canvas.title = under(event)?.label ?? "";
      if (this.dragFrom !== undefined) this.draw(event.offsetY);
    });
    canvas.addEventListener("pointercancel", () => (this.dragFrom = undefined));
    canvas.addEventListener("pointerup", (event) => {
      const [from, to] = [this.dragFrom ?? event.offsetY, event.offsetY].sort((a, b) => a - b);
      this.dragFrom = undefined;
      if (to - from > 5) return this.zoom([this.rowAt(from), this.rowAt(to) + 1]);
      const item = under(event);
      if (item) onSelect(item.subject, item.name);
    });
    window.addEventListener("resize", () => this.draw());
  }

  show(data) {
    this.data = data;
    this.zoom(this.range?.[1] <= data.nodes.length ? this.range : null);
  }

  highlight(selected) {
    this.selected = selected;
    this.draw();
  }

  zoom(range) {
    this.range = range;
    this.onZoom(range !== null);
    this.draw();
  }

  // Says whether there is such a node.
  zoomTo(name) {
    const { nodes } = this.data;
    const row = nodes.findIndex(([own]) => own === name);
    if (row >= 0 && nodes.length > 32) this.zoom([Math.max(0, row - 8), Math.min(nodes.length, row + 9)]);
    return row >= 0;
  }

  rowAt(y) {
    return Math.min(this.last - 1, this.first + Math.max(0, Math.floor((y - AXIS) / this.rowHeight)));
  }

  nodeAt(y) {
    const [name, state] = this.data.nodes[this.rowAt(y)] ?? [];
    return name && { subject: "node", name, label: `${name}: ${state}` };
  }

  x(time) {
    const [start, end] = this.data.window;
    return this.left + (this.width - this.left) * Math.min(1, Math.max(0, (time - start) / (end - start)));
  }

  y(row) {
    return AXIS + (row - this.first) * this.rowHeight;
  }

  draw(dragTo) {
    if (!this.data) return;
    const { canvas, data } = this;
    [this.first, this.last] = this.range ?? [0, data.nodes.length];
    this.rowHeight = Math.min(THICKEST_ROW, TALLEST / (this.last - this.first));
    [this.width, this.height] = [canvas.clientWidth, this.y(this.last)];
    Object.assign(canvas, { width: this.width * devicePixelRatio, height: this.height * devicePixelRatio });
    canvas.style.height = `${this.height}px`;
    const style = getComputedStyle(canvas);
    const colours = {};
    this.colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
    this.pen = Object.assign(canvas.getContext("2d"), { font: `12px ${style.fontFamily}`, textBaseline: "middle" });
    this.pen.scale(devicePixelRatio, devicePixelRatio);

    this.drawNodes();
    this.drawAxis();
    this.boxes = this.layOut();
    this.boxes.forEach((box) => this.drawBox(box));
    this.fill("bad", this.x(data.now), AXIS - 4, 1.5, this.height);
    if (dragTo !== undefined) {
      this.pen.globalAlpha = 0.25;
      this.fill("link", 0, this.dragFrom, this.width, dragTo - this.dragFrom);
    }
  }

  fill(colour, ...rectangle) {
    this.pen.fillStyle = this.colour(colour);
    this.pen.fillRect(...rectangle);
  }

  write(colour, text, x, y) {
    this.pen.fillStyle = this.colour(colour) || colour;
    this.pen.fillText(text, x, y);
  }

  drawNodes() {
    const { nodes } = this.data;
    const stride = Math.ceil((this.rowHeight < TEXT ? 2 * TEXT : TEXT) / this.rowHeight);
    const labelled = [];
    for (let row = this.first; row < this.last && this.y(row) + TEXT <= this.height + 0.5; row += stride) labelled.push(row);
    this.left = 10 + Math.max(20, ...labelled.map((row) => this.pen.measureText(nodes[row][0]).width));
    for (let row = this.first; row < this.last; row++) {
      const from = row;
      while (row < this.last && !IN_SERVICE.includes(nodes[row][1])) row++;
      if (row > from) this.fill("out", this.left, this.y(from), this.width, Math.max(1, this.y(row) - this.y(from)));
    }
    for (const row of labelled) {
      this.fill("line", 0, this.y(row), this.width, 1);
      this.write("text", nodes[row][0], 0, this.y(row) + Math.max(TEXT + 2, this.rowHeight) / 2);
    }
  }

  drawAxis() {
    const [start, end] = this.data.window;
    const step = TICK_MINUTES.find((minutes) => this.x(start + minutes * 60) - this.left > 80) ?? TICK_MINUTES.at(-1);
    const tick = new Date(start * 1000);
    for (tick.setHours(0, 0, 0, 0); tick / 1000 < end; tick.setMinutes(tick.getMinutes() + step)) {
      if (tick / 1000 < start) continue;
      const midnight = tick.getHours() === 0 && tick.getMinutes() === 0;
      const format = midnight ? { weekday: "short", day: "numeric" } : { timeStyle: "short", hourCycle: "h23" };
      this.fill("line", this.x(tick / 1000), 4, 1, this.height);
      this.write("faint", tick.toLocaleString(undefined, format), this.x(tick / 1000) + 4, AXIS / 2);
    }
  }

  // Where rows are thick enough, jobs that share a node get a lane each.
  layOut() {
    const boxes = [];
    const jobsByRow = new Map();
    for (const item of this.data.bars) {
      for (const [from, to] of item.rows) {
        const [first, last] = [Math.max(from, this.first), Math.min(to, this.last)];
        for (const [start, end] of first < last ? item.windows : []) {
          const box = { item, x: this.x(start), w: Math.max(2, this.x(end) - this.x(start)), start, end };
          if (item.subject !== "job" || this.rowHeight < 6) {
            boxes.push({ ...box, y: this.y(first), h: Math.max(1, this.y(last) - this.y(first)) });
            continue;
          }
          for (let row = first; row < last; row++) (jobsByRow.get(row) ?? jobsByRow.set(row, []).get(row)).push({ ...box });
        }
      }
    }
    const margin = this.rowHeight / 10;
    for (const [row, jobs] of jobsByRow) {
      let laneEnds = [];
      for (const box of jobs.sort((a, b) => a.start - b.start)) {
        if (laneEnds.every((end) => end <= box.start)) laneEnds = [];
        const free = laneEnds.findIndex((end) => end <= box.start);
        Object.assign(box, { laneEnds, lane: free < 0 ? laneEnds.length : free });
        laneEnds[box.lane] = box.end;
      }
      for (const box of jobs) {
        const h = (this.rowHeight - 2 * margin) / box.laneEnds.length;
        boxes.push({ ...box, y: this.y(row) + margin + box.lane * h, h });
      }
    }
    return boxes;
  }

  drawBox({ item, x, y, w, h }) {
    const { pen, selected } = this;
    this.fill(item.kind, x, y, w > 4 ? w - 1 : w, h > 4 ? h - 1 : h);
    if (item.subject === selected.subject && item.name === selected.name) {
      Object.assign(pen, { strokeStyle: this.colour("text"), lineWidth: 2 }).strokeRect(x, y, w - 1, h - 1);
    }
    if (h < TEXT || w < 24) return;
    pen.save();
    pen.beginPath();
    pen.rect(x, y, w - 4, h);
    pen.clip();
    // Jobs fill a reservation from the left, so its name stands on the right.
    const spare = item.subject === "job" ? 0 : Math.max(0, w - 10 - pen.measureText(item.label).width);
    this.write(item.kind === "running" ? "white" : "text", item.label, x + 4 + spare, y + Math.min(h, THICKEST_ROW) / 2);
    pen.restore();
  }
}
