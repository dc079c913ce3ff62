// Reads what packing.py wrote.

async function unpack(base64) {
  const binary = atob(base64);
  const deflated = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) deflated[i] = binary.charCodeAt(i);
  const stream = new Response(deflated).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let offset = bytes.indexOf(10) + 1;
  const { columns, texts } = JSON.parse(new TextDecoder().decode(bytes.subarray(0, offset)));
  const table = { ...texts };
  for (const [name, length, width, lag] of columns) {
    table[name] = readColumn(bytes.subarray(offset), length, width, lag);
    offset += length * width;
  }
  return table;
}

function readColumn(planes, length, width, lag) {
  const column = new Float64Array(length);
  for (let i = 0; i < length; i++) {
    let zigzag = 0;
    for (let plane = width - 1; plane >= 0; plane--) zigzag = zigzag * 256 + planes[plane * length + i];
    const value = width && planes[i] & 1 ? -(zigzag + 1) / 2 : zigzag / 2;
    column[i] = lag && i >= lag ? column[i - lag] + value : value;
  }
  return column;
}

function unpackBlob(number) {
  return unpack(document.getElementById(`blob-${number}`).textContent);
}

/** The JSON that the template put right after a chart's element. */
function specOf(chart) {
  return JSON.parse(chart.nextElementSibling.textContent);
}
