// Renders the payload of web.py on a Leaflet map. Rows are drawn on canvas tiles, because one
// Leaflet layer per row stalls at tens of thousands. Jinja parses this file: avoid doubled braces.
function splitgeoMap(map, data) {
  const { sin, cos, tan, atan, atan2, asin, abs, min, max, hypot, PI } = Math;
  const { projection, radius, semiMajor, flattening } = data;
  const TILE_SIZE = 512;
  const RADIANS_PER_DEGREE = PI / 180;
  const MAX_LISTED_ROWS = 6;
  const isMercator = projection === "mercator";
  const worldOffsets = isMercator ? [0, -256, 256] : [0]; // Horizontal copies of the world.
  const poleSign = projection === "south" ? -1 : 1;

  let layer = data.layers[0];
  const getClass = (row) => layer.codes.charCodeAt(row) - 65;
  const isHighlighted = (row) => data.highlight?.flags[row] === "B";
  const isHeldOut = (row) => layer.heldOutClasses.includes(getClass(row));
  const isActive = (row) => !layer.inactiveClasses.includes(getClass(row));

  // The row indices at each location. `data.locations` is null if no rows share one.
  const rowsByLocation = Map.groupBy(data.locations?.keys() ?? [], (row) => data.locations[row]);
  const getColocatedRows = (row) => rowsByLocation.get(data.locations?.[row]) ?? [row];
  const groupByClass = (rows) => [...Map.groupBy(rows, getClass)].sort(([a], [b]) => a - b);

  // For each location with several classes: their colors, and the one row that is drawn for all.
  function findMixedLocations() {
    const getPriority = (row) =>
      (isHighlighted(row) ? 4 : 0) + (isHeldOut(row) ? 2 : 0) + (isActive(row) ? 1 : 0);
    const mixed = new Map();
    for (const [location, rows] of rowsByLocation) {
      const colors = groupByClass(rows).map(([code]) => layer.colors[code]);
      const index = rows.reduce((a, b) => (getPriority(b) > getPriority(a) ? b : a));
      if (colors.length > 1) mixed.set(location, { colors, index });
    }
    return mixed;
  }
  let mixedLocations = findMixedLocations();
  const getMixed = (part) => mixedLocations.get(data.locations?.[part.index]);
  const isDrawn = (part) => (getMixed(part) ?? part).index === part.index;

  // World coordinates are pixels at zoom 0. The Mercator and polar projections are conformal.
  function project(lon, lat) {
    if (projection === "flat") return [lon, lat];
    if (isMercator) {
      const northing = Math.asinh(tan(max(-85.05, min(85.05, lat)) * RADIANS_PER_DEGREE));
      return [128 + (lon * 256) / 360, 128 - (northing * 128) / PI];
    }
    const poleDistance = 128 * tan(((90 - poleSign * lat) * RADIANS_PER_DEGREE) / 2);
    const angle = lon * RADIANS_PER_DEGREE;
    return [128 + poleDistance * sin(angle), 128 + poleSign * poleDistance * cos(angle)];
  }

  // The lower (sign -1) or upper (sign 1) bound of the buffer radius at `lat`, in world units.
  function getRadiusBound(lat, sign) {
    if (projection === "flat") return radius;
    const angle = radius / (semiMajor * (1 - flattening) ** (sign < 0 ? -1 : 2));
    if (isMercator) {
      const latitude = min(max(abs(lat) * RADIANS_PER_DEGREE + sign * angle, 0), 1.57);
      return (128 * angle) / PI / cos(latitude);
    }
    const latitude = min(max(poleSign * lat * RADIANS_PER_DEGREE - sign * angle, -1.5), PI / 2);
    return (128 * angle) / (1 + sin(latitude));
  }

  // The ring at the buffer radius from a point, closed over the pole if it encloses one.
  // Vincenty's direct formula to first order in the flattening, accurate to 1 in 50,000.
  function buildGeodesicRing(lon, lat) {
    const sign = lat < 0 ? -1 : 1;
    const u = atan((1 - flattening) * tan(sign * lat * RADIANS_PER_DEGREE)); // Reduced latitude.
    const length = (0.99995 * radius) / (semiMajor * (1 - flattening));
    const ring = [];
    for (let step = 0; step <= 120; step++) {
      const bearing = 1e-6 + (step / 60) * (PI - 1e-6);
      const sinAzimuth = cos(u) * sin(bearing); // At the equator.
      const startArc = atan2(tan(u), cos(bearing));
      const correction =
        (length - sin(length) * cos(2 * startArc + length)) * (1 - sinAzimuth ** 2);
      const arc = length - (flattening / 2) * correction;
      const northward = sin(arc) * cos(bearing);
      const sphericalLon = atan2(sin(arc) * sin(bearing), cos(u) * cos(arc) - sin(u) * northward);
      const deltaLon = sphericalLon - flattening * sinAzimuth * arc;
      const endLat = atan(tan(asin(sin(u) * cos(arc) + cos(u) * northward)) / (1 - flattening));
      ring.push(project(lon + deltaLon / RADIANS_PER_DEGREE, (sign * endLat) / RADIANS_PER_DEGREE));
    }
    if (isMercator && abs(ring[0][0] - ring[120][0]) > 128)
      ring.push(project(lon - 180, 90 * sign), project(lon + 180, 90 * sign));
    return ring;
  }

  // A part is one point, line or polygon of the row or block `index`. A vertex is [x, y, lon, lat].
  function parseParts(packed) {
    if (!packed) return [];
    const { xy, lengths, shapeIndices, partIndices, dimensions } = packed;
    const parts = Array.from({ length: shapeIndices?.length ?? xy.length / 2 }, (_, index) => ({
      index: shapeIndices?.[index] ?? index,
      dimension: dimensions?.[index] ?? 0,
      rings: [],
      left: Infinity,
      top: Infinity,
      right: -Infinity,
      bottom: -Infinity,
      maxRadius: 0,
    }));
    for (let ringIndex = 0, offset = 0; offset < xy.length; ringIndex++) {
      const part = parts[partIndices?.[ringIndex] ?? ringIndex];
      const vertices = [];
      for (const end = offset + 2 * (lengths?.[ringIndex] ?? 1); offset < end; offset += 2) {
        const lon = xy[offset];
        const lat = xy[offset + 1];
        const [x, y] = project(lon, lat);
        vertices.push([x, y, lon, lat]);
        part.left = min(part.left, x);
        part.right = max(part.right, x);
        part.top = min(part.top, y);
        part.bottom = max(part.bottom, y);
        part.maxRadius = max(part.maxRadius, getRadiusBound(lat, 1));
      }
      part.rings.push(vertices);
    }
    return parts;
  }
  const rowParts = parseParts(data.rows);
  const blockParts = parseParts(data.outlines);
  const domainParts = parseParts(data.domain);
  // Shuffle, so that the row order does not determine which class is on top.
  for (let index = rowParts.length - 1, seed = 1; index > 0; index--) {
    seed = (seed * 48271) % 2147483647;
    const other = seed % (index + 1);
    [rowParts[index], rowParts[other]] = [rowParts[other], rowParts[index]];
  }

  // The bounds of the rows and domain, with the western hemisphere shifted by `westOffset`.
  function computeBounds(westOffset) {
    const box = L.bounds([]);
    for (const part of rowParts.concat(domainParts)) {
      const shift = part.right < 128 ? westOffset : 0;
      box.extend([part.left + shift, part.top]).extend([part.right + shift, part.bottom]);
    }
    return box;
  }
  const bounds = computeBounds(0);
  const wrappedBounds = computeBounds(isMercator ? 256 : 0);
  // The initial extent crosses the antimeridian if that makes it narrower.
  const extent = bounds.getSize().x > 1.2 * wrappedBounds.getSize().x ? wrappedBounds : bounds;
  const dataBox = { left: bounds.min.x, top: bounds.min.y, right: bounds.max.x, bottom: bounds.max.y };
  const maxRadius = rowParts.reduce((largest, part) => max(largest, part.maxRadius), 0);
  const locationCount = rowsByLocation.size || rowParts.length;
  const spacing = max(extent.getSize().x, extent.getSize().y) / Math.sqrt(locationCount) || 1;

  function getDotRadius(part, scale) {
    const baseRadius = max(1.2, min(part.dimension ? 2 : 5, 0.27 * spacing * scale));
    if (isHighlighted(part.index)) return baseRadius + 2;
    return getMixed(part) ? baseRadius + 1 : baseRadius;
  }

  // The transform from world coordinates to a square of `size` pixels, and its parts in z-order.
  function createViewport(left, top, scale, size, margin) {
    const intersects = (box, padding = 0) =>
      max(left - box.right, box.left - left - size / scale) <= padding + margin / scale &&
      max(top - box.bottom, box.top - top - size / scale) <= padding + margin / scale;
    const getZOrder = ({ index }) => (isHighlighted(index) ? 2 : 0) + (isActive(index) ? 1 : 0);
    const nearbyParts = intersects(dataBox, maxRadius)
      ? rowParts.filter((part) => intersects(part, part.maxRadius))
      : [];
    const visibleParts = nearbyParts.filter((part) => intersects(part) && isDrawn(part));
    return {
      scale,
      intersects,
      nearbyParts,
      visibleParts: [0, 1, 2, 3].flatMap((z) => visibleParts.filter((part) => getZOrder(part) === z)),
      toPixel: ([x, y]) => [(x - left) * scale, (y - top) * scale],
      isDot: (part) => max(part.right - part.left, part.bottom - part.top) * scale < 2,
    };
  }
  const getVisibleBlocks = (viewport) => blockParts.filter((part) => viewport.intersects(part));

  function tracePath(context, viewport, rings) {
    context.beginPath();
    for (const ring of rings)
      ring.forEach((vertex, index) => {
        if (index === 0) context.moveTo(...viewport.toPixel(vertex));
        else context.lineTo(...viewport.toPixel(vertex));
      });
  }

  function drawDisc(context, [x, y], size) {
    if (size <= 1.2) {
      context.fillRect(Math.round(x - 1), Math.round(y - 1), 2, 2); // Much faster than an arc.
      return;
    }
    context.beginPath();
    context.arc(x, y, size, 0, 2 * PI);
    context.fill();
  }

  // Vertices and edges are dilated by the radius's lower bound, so no training row falls inside.
  // Where the bounds differ by a pixel, the geodesic ring is used. The zone shrinks by `inset` pixels.
  function fillBufferZone(context, viewport, inset, classes) {
    const getSize = (vertex) => max(getRadiusBound(vertex[3], -1) * viewport.scale - inset, 0.01);
    for (const part of viewport.nearbyParts) {
      if (!classes.includes(getClass(part.index))) continue;
      if (part.dimension === 2) {
        tracePath(context, viewport, part.rings);
        context.fill();
      }
      for (const ring of viewport.isDot(part) ? [[part.rings[0][0]]] : part.rings)
        ring.forEach((vertex, index) => {
          const [x, y, lon, lat] = vertex;
          const size = getSize(vertex);
          if (index > 0) {
            context.lineWidth = 2 * min(size, getSize(ring[index - 1]));
            tracePath(context, viewport, [[ring[index - 1], vertex]]);
            context.stroke();
          }
          if (!viewport.intersects({ left: x, right: x, top: y, bottom: y }, part.maxRadius)) return;
          if ((getRadiusBound(lat, 1) - getRadiusBound(lat, -1)) * viewport.scale < 1) {
            if (size > 1.2) drawDisc(context, viewport.toPixel(vertex), size);
            return;
          }
          const applyInset = ([u, v]) => {
            const fraction = inset / (hypot(u - x, v - y) * viewport.scale);
            return [u + (x - u) * fraction, v + (y - v) * fraction];
          };
          vertex.ring ??= buildGeodesicRing(lon, lat);
          tracePath(context, viewport, [vertex.ring.map(applyInset)]);
          context.fill();
        });
    }
  }

  function fillBlocks(context, viewport) {
    for (const part of getVisibleBlocks(viewport)) {
      const code = layer.blockClasses[part.index];
      if (!layer.heldOutClasses.includes(code)) continue;
      context.fillStyle = layer.colors[code] + (layer.key === "fold" ? "48" : "21");
      tracePath(context, viewport, part.rings);
      context.fill();
    }
  }

  // Edges created by cutting a polygon at the antimeridian or closing it over a pole are not drawn.
  const isSeamEdge = (...vertices) =>
    projection !== "flat" &&
    (vertices.every((vertex) => abs(vertex[2]) === 180) ||
      vertices.some((vertex) => abs(vertex[3]) === 90));

  function drawOutlines(context, viewport, parts, color, maxLineWidth) {
    context.strokeStyle = color;
    for (const part of parts) {
      if (!viewport.intersects(part) || viewport.isDot(part)) continue;
      context.lineWidth = min(maxLineWidth, ((part.right - part.left) * viewport.scale) / 20);
      context.beginPath();
      for (const ring of part.rings)
        ring.forEach((vertex, index) => {
          const pixel = viewport.toPixel(vertex);
          if (index === 0 || isSeamEdge(vertex, ring[index - 1])) context.moveTo(...pixel);
          else context.lineTo(...pixel);
        });
      context.stroke();
    }
  }

  // Leaves the full circle as the current path, so that the caller can stroke it.
  function drawSectors(context, [x, y], size, colors) {
    const angle = (2 * PI) / colors.length;
    colors.forEach((color, index) => {
      context.fillStyle = color;
      context.beginPath();
      context.moveTo(x, y);
      context.arc(x, y, size, -PI / 2 - index * angle, -PI / 2 - (index + 1) * angle, true);
      context.fill();
    });
    context.beginPath();
    context.arc(x, y, size, 0, 2 * PI);
  }

  const stripePatterns = new Map();
  function getStripePattern(colors) {
    if (!stripePatterns.has(colors.join())) {
      const context = document.createElement("canvas").getContext("2d");
      Object.assign(context.canvas, { width: 4 * colors.length, height: 1 });
      colors.forEach((color, index) => {
        context.fillStyle = color;
        context.fillRect(4 * index, 0, 4, 1);
      });
      const pattern = context.createPattern(context.canvas, "repeat");
      pattern.setTransform(new DOMMatrix().rotate(30));
      stripePatterns.set(colors.join(), pattern);
    }
    return stripePatterns.get(colors.join());
  }

  function strokePath(context, color, width) {
    context.strokeStyle = color;
    context.lineWidth = width;
    context.stroke();
  }

  function drawRows(context, viewport) {
    let currentFill; // Setting fillStyle is slow, so it is set only when the color changes.
    for (const part of viewport.visibleParts) {
      const mixed = getMixed(part);
      const highlighted = isHighlighted(part.index);
      const isDot = viewport.isDot(part);
      if (data.highlight) context.globalAlpha = highlighted ? 1 : 0.55;
      if (mixed && isDot) {
        const size = getDotRadius(part, viewport.scale);
        drawSectors(context, viewport.toPixel(part.rings[0][0]), size, mixed.colors);
        currentFill = null;
        if (highlighted) strokePath(context, "black", 1);
        continue;
      }
      const color = mixed ? getStripePattern(mixed.colors) : layer.colors[getClass(part.index)];
      if (color !== currentFill) {
        context.fillStyle = color;
        currentFill = color;
      }
      if (isDot) {
        drawDisc(context, viewport.toPixel(part.rings[0][0]), getDotRadius(part, viewport.scale));
        if (!highlighted) continue;
      } else {
        tracePath(context, viewport, part.rings);
      }
      if (part.dimension === 1 && !isDot) {
        strokePath(context, color, 2);
        continue;
      }
      context.fill();
      if (highlighted) strokePath(context, "black", 1);
      else strokePath(context, "#ffffff88", 0.5);
    }
    context.globalAlpha = 1;
  }

  // On the map of all folds, a row keeps its fold's color and has a black center if it is buffered.
  function markBufferedRows(context, viewport) {
    context.fillStyle = "black";
    for (const part of viewport.visibleParts) {
      if (layer.buffered[part.index] !== "B") continue;
      const center = viewport.toPixel([(part.left + part.right) / 2, (part.top + part.bottom) / 2]);
      const size = viewport.isDot(part) ? 0.55 * getDotRadius(part, viewport.scale) : 2.5;
      context.globalAlpha = size < 1.2 ? 0.6 : 1;
      drawDisc(context, center, size);
      if (size > 2) strokePath(context, "white", 0.5);
    }
    context.globalAlpha = 1;
  }

  function createContext() {
    const context = document.createElement("canvas").getContext("2d");
    const pixelSize = Math.round(TILE_SIZE * devicePixelRatio);
    Object.assign(context.canvas, { width: pixelSize, height: pixelSize });
    context.scale(pixelSize / TILE_SIZE, pixelSize / TILE_SIZE);
    context.lineJoin = "round";
    context.lineCap = "round";
    return context;
  }

  function composite(target, source, operation = "source-over") {
    target.globalCompositeOperation = operation;
    target.drawImage(source.canvas, 0, 0, TILE_SIZE, TILE_SIZE);
  }

  // The zone is drawn opaque, so that overlaps merge. For folds, it is the area near at least two.
  function createZoneContext(viewports, inset) {
    const createClassZone = (classes) => {
      const context = Object.assign(createContext(), { fillStyle: data.zone.color, strokeStyle: data.zone.color });
      viewports.forEach((viewport) => fillBufferZone(context, viewport, inset, classes));
      return context;
    };
    if (layer.key !== "fold") return createClassZone(layer.heldOutClasses);
    const union = createContext();
    const overlap = createContext();
    for (const code of layer.heldOutClasses) {
      const zone = createClassZone([code]);
      const intersection = createContext();
      composite(intersection, union);
      composite(intersection, zone, "destination-in");
      composite(overlap, intersection);
      composite(union, zone);
    }
    return overlap;
  }

  const gridLayer = L.gridLayer({ tileSize: TILE_SIZE, minZoom: -2, maxZoom: 24, zIndex: 300 });
  gridLayer.createTile = ({ x, y, z }) => {
    const context = createContext();
    const scale = 2 ** z;
    const viewports = (isMercator ? [...worldOffsets, 512] : worldOffsets).map((offset) =>
      createViewport((x * TILE_SIZE) / scale - offset, (y * TILE_SIZE) / scale, scale, TILE_SIZE, 8),
    );
    const render = (target, draw, ...parameters) =>
      viewports.forEach((viewport) => draw(target, viewport, ...parameters));
    const hasNearbyRows = viewports.some((viewport) => viewport.nearbyParts.length);
    const zoneContext = radius > 0 && hasNearbyRows ? createZoneContext(viewports, 0) : null;
    if (zoneContext) {
      context.globalAlpha = 0.25;
      composite(context, zoneContext);
      context.globalAlpha = 1;
      // Erasing the zone's interior leaves its outline.
      composite(zoneContext, createZoneContext(viewports, 2), "destination-out");
    }
    const isDense = data.rows.shapeIndices || spacing * scale < 3; // Rows would hide the outlines.
    render(context, fillBlocks);
    if (isDense) render(context, drawRows);
    render(context, drawOutlines, blockParts, "#444", 1.2);
    render(context, drawOutlines, domainParts, "black", 1.6);
    if (zoneContext) composite(context, zoneContext);
    if (!isDense) render(context, drawRows);
    if (layer.bufferedLabel) render(context, markBufferedRows);
    return context.canvas;
  };

  // Text is inserted only through textContent, so a label is never parsed as markup.
  const appendElement = (parent, tag, text = "", properties = {}) =>
    Object.assign(L.DomUtil.create(tag, "", parent), { textContent: text }, properties);

  const panel = L.DomUtil.create("div", "leaflet-bar splitgeo-legend");
  // Without `autocomplete`, back navigation would restore the menu's selection but not the map.
  const menu = data.layers.length > 1 && appendElement(panel, "select", "", { autocomplete: "off" });
  const details = appendElement(panel, "details");
  appendElement(details, "summary", (!menu && layer.title) || "Legend");
  const legend = appendElement(details, "div");

  function updateLegend() {
    legend.replaceChildren();
    const entries = layer.entries.map(([code, text]) => [text, "dot", layer.colors[code]]);
    if (layer.mixedLabel) {
      const [left, right] = entries.map(([, , color]) => color);
      entries.push([layer.mixedLabel, "dot", `linear-gradient(90deg, ${left} 50%, ${right} 50%)`]);
    }
    if (data.highlight) entries.push([data.highlight.label, "dot focus"]);
    if (layer.bufferedLabel) entries.push([layer.bufferedLabel, "dot buffered", "black"]);
    if (radius > 0) entries.push([data.zone.label, "zone", data.zone.color + "40"]);
    if (blockParts.length) entries.push([data.blocks.label, "block"]);
    if (domainParts.length) entries.push(["domain", "domain"]);
    for (const [text, className, color] of entries) {
      const line = appendElement(legend, "div");
      appendElement(line, "i", "", { className }).style.background = color;
      line.append(text);
    }
  }
  if (menu) {
    menu.ariaLabel = "Split";
    data.layers.forEach(({ title }) => appendElement(menu, "option", title));
    menu.onchange = () => {
      layer = data.layers[menu.selectedIndex];
      mixedLocations = findMixedLocations();
      updateLegend();
      map.removeLayer(gridLayer).addLayer(gridLayer);
      if (tooltip.isOpen()) updateTooltip();
    };
  }
  updateLegend();
  L.DomEvent.disableClickPropagation(panel).disableScrollPropagation(panel);
  L.DomEvent.on(panel, "mousemove", L.DomEvent.stopPropagation);
  Object.assign(L.control({ position: "topright" }), { onAdd: () => panel }).addTo(map);

  // Returns the topmost part under the pointer, or else the nearest one within the tolerance.
  const hitContext = createContext();
  hitContext.resetTransform();
  function findPartAtPointer(getParts, { latlng, type }) {
    const { x, y } = map.project(map.wrapLatLng(latlng), 0);
    const tolerance = type === "click" ? 22 : 6; // Touch input is a click, and less precise.
    let nearestPart = null;
    let minDistance = tolerance;
    hitContext.lineWidth = 2 * tolerance;
    for (const offset of worldOffsets) {
      const viewport = createViewport(x - offset, y, 2 ** map.getZoom(), 0, tolerance + 7);
      for (const part of getParts(viewport)) {
        let distance = Infinity;
        if (viewport.isDot(part)) {
          const centerDistance = hypot(...viewport.toPixel(part.rings[0][0]));
          distance = max(centerDistance - getDotRadius(part, viewport.scale), 0);
        } else {
          tracePath(hitContext, viewport, part.rings);
          if (part.dimension === 2 && hitContext.isPointInPath(0, 0)) distance = 0;
          else if (hitContext.isPointInStroke(0, 0)) distance = tolerance / 2;
        }
        if (distance <= minDistance) {
          nearestPart = part;
          minDistance = distance;
        }
      }
    }
    return nearestPart;
  }

  const getClassValue = (row) => layer.values[getClass(row)];
  const getCells = (row) => data.columns.map(({ name, texts, codes }) => [name, texts[codes[row]]]);

  function formatColocatedRows(rows) {
    // Rows are selected round-robin by class, so that truncation does not omit a class.
    const listedRows = groupByClass(rows)
      .flatMap(([, members]) => members.slice(0, MAX_LISTED_ROWS).map((row, rank) => ({ row, rank })))
      .sort((a, b) => a.rank - b.rank)
      .slice(0, MAX_LISTED_ROWS)
      .sort((a, b) => a.row - b.row);
    const lines = listedRows.map(({ row }) => {
      const values = getCells(row).map(([, text]) => text.slice(0, 20));
      return [`row ${row}: ${getClassValue(row)}`, ...values.filter(Boolean)].join(" · ");
    });
    if (rows.length > MAX_LISTED_ROWS) lines.push(`and ${rows.length - MAX_LISTED_ROWS} more`);
    return lines.join("\n");
  }

  // Returns the tooltip's [name, value] pairs.
  function getTooltipFields(event) {
    const part = findPartAtPointer((viewport) => viewport.visibleParts, event);
    const block = part
      ? data.blocks?.codes[part.index]
      : findPartAtPointer(getVisibleBlocks, event)?.index;
    const blockFields = block >= 0 ? [["block", data.blocks.names[block]]] : [];
    if (!part) return blockFields;
    const row = part.index;
    const fields = [["row", row], [layer.key, getClassValue(row)], ...blockFields, ...getCells(row)];
    const colocatedRows = getColocatedRows(row);
    if (colocatedRows.length === 1) return fields;
    const counts = groupByClass(colocatedRows).map(
      ([code, members]) => `${layer.names[code]} (${members.length.toLocaleString("en")})`,
    );
    const otherRows = colocatedRows.filter((other) => other !== row);
    return [["rows here", counts.join(", ")], ...fields, ["also here", formatColocatedRows(otherRows)]];
  }

  // The pane is above the controls and does not pan with the map, so it uses container coordinates.
  const pane = map.createPane("splitgeo", map.getContainer());
  const tooltip = L.tooltip({ pane, opacity: 0.96 });
  let pointerEvent;
  function updateTooltip() {
    const fields = getTooltipFields(pointerEvent);
    if (!fields.length) return map.closeTooltip(tooltip);
    const table = document.createElement("table");
    for (const [name, value] of fields) {
      const line = appendElement(table, "tr");
      appendElement(line, "th", name);
      appendElement(line, "td", value);
    }
    const point = pointerEvent.containerPoint;
    const size = map.getSize();
    const isBelow = point.y < size.y / 2;
    L.setOptions(tooltip, { direction: isBelow ? "bottom" : "top", offset: [0, isBelow ? 10 : -6] });
    map.openTooltip(tooltip.setLatLng(map.layerPointToLatLng(point)).setContent(table));
    const halfWidth = tooltip.getElement().offsetWidth / 2 + 2;
    const x = max(halfWidth, min(point.x, size.x - halfWidth));
    tooltip.setLatLng(map.layerPointToLatLng([x, point.y]));
  }
  map.on("mousemove click", (event) => {
    pointerEvent = event;
    updateTooltip();
  });
  map.on("mouseout movestart", () => map.closeTooltip(tooltip));

  // Without Web Mercator, Leaflet uses world coordinates, whose scale is taken at the map's center.
  const scaleBar = L.control.scale({ imperial: data.hasUnits });
  if (!isMercator)
    map.distance = (a, b) => {
      const poleDistance = map.project(map.getCenter(), 0).distanceTo([128, 128]) / 128;
      const metersPerUnit = data.unit ?? semiMajor / (1 - flattening) / 64 / (1 + poleDistance ** 2);
      return L.CRS.Simple.distance(a, b) * metersPerUnit;
    };
  if (!data.hasUnits)
    scaleBar._updateMetric = (maxLength) => {
      const magnitude = 10 ** Math.floor(Math.log10(maxLength));
      const digit = [5, 2, 1].find((candidate) => candidate * magnitude <= maxLength);
      const length = Number((digit * magnitude).toPrecision(1));
      scaleBar._updateScale(scaleBar._mScale, `${length} units`, length / maxLength);
    };

  map.attributionControl.setPrefix(false); // A tap that misses a dot could follow the link.
  map.setMinZoom(isMercator ? 0 : -2).setMaxZoom(24);

  // Replacing `src` aborts a pending request, which would otherwise keep the page loading.
  function setTileTimeout({ tile }) {
    const abortRequest = () => tile.complete || (tile.src = L.Util.emptyImageUrl);
    setTimeout(abortRequest, 1000 * data.tileTimeout);
  }
  map.eachLayer((basemap) => basemap.on("tileloadstart", setTileTimeout));
  for (const tile of map.getPane("tilePane").querySelectorAll("img")) setTileTimeout({ tile });

  function initializeView() {
    map.invalidateSize();
    details.open = map.getSize().x > 600;
    const corners = [extent.min, extent.max].map((corner) => map.unproject(corner, 0));
    const legendWidth = details.open ? min(panel.offsetWidth, 200) : 0;
    const padding = {
      paddingTopLeft: details.open ? [50, 30] : [20, 90],
      paddingBottomRight: [20 + legendWidth, 40],
    };
    map.fitBounds(corners, { ...padding, maxZoom: 18, animate: false });
    map.addLayer(gridLayer).addControl(scaleBar);
  }

  // JupyterLab loads off-screen outputs with zero size, for which no zoom level can be computed.
  // The initial view, and any later `fit_bounds` call, are deferred until the map has a size.
  const container = map.getContainer();
  const hasSize = () => container.clientWidth > 0 && container.clientHeight > 0;
  if (hasSize()) return initializeView();
  let deferredFit;
  map.fitBounds = (...parameters) => ((deferredFit = parameters), map);
  const observer = new ResizeObserver(() => {
    if (!hasSize()) return;
    observer.disconnect();
    delete map.fitBounds;
    initializeView();
    if (deferredFit) map.fitBounds(...deferredFit);
  });
  observer.observe(container);
}
