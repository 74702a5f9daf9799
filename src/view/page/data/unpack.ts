// Reads the bytes that src/view/pack.c put into the page: deflated pieces in base64, which join
// into columns of varints followed by a manifest in JSON.

declare const DecompressionStream: new (format: "deflate") => TransformStream<Uint8Array>;

export type Column = Uint8Array | Uint16Array | Uint32Array | Float64Array;

/** Where a column's varints start, and its largest value. One that is all zero has no entry. */
export type ColumnPlace = [offset: number, most: number];

function fromBase64(text: string): Uint8Array {
  const native = (Uint8Array as { fromBase64?: (text: string) => Uint8Array }).fromBase64;
  if (native) return native(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

async function inflate(piece: HTMLElement, into: Uint8Array): Promise<void> {
  const stream = new DecompressionStream("deflate");
  const writer = stream.writable.getWriter();
  // A failure reaches the reader as well, and is reported from there.
  writer.write(fromBase64(piece.textContent ?? "")).catch(() => undefined);
  writer.close().catch(() => undefined);
  piece.remove();
  const reader = stream.readable.getReader() as ReadableStreamDefaultReader<Uint8Array>;
  let offset = Number(piece.dataset.offset);
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    into.set(part.value, offset);
    offset += part.value.length;
  }
}

export async function unpack(): Promise<{ bytes: Uint8Array; manifest: unknown }> {
  const sizes = document.getElementById("sizes")?.dataset;
  if (!sizes) throw new Error("the file is cut short");
  const bytes = new Uint8Array(Number(sizes.total));
  for (const piece of document.querySelectorAll<HTMLElement>(".piece")) await inflate(piece, bytes);
  const text = new TextDecoder().decode(bytes.subarray(Number(sizes.manifest)));
  return { bytes, manifest: JSON.parse(text) };
}

/** Fills `into` with the varints at `offset`. Past 28 bits, shifts would overflow. */
export function readVarints(bytes: Uint8Array, offset: number, into: Column): void {
  for (let row = 0; row < into.length; row++) {
    let byte = bytes[offset++];
    let low = byte & 0x7f;
    for (let shift = 7; byte >= 0x80 && shift < 28; shift += 7) {
      byte = bytes[offset++];
      low |= (byte & 0x7f) << shift;
    }
    into[row] = low;
    for (let scale = 2 ** 28; byte >= 0x80; scale *= 0x80) {
      byte = bytes[offset++];
      into[row] += (byte & 0x7f) * scale;
    }
  }
}

let zeros = new Uint8Array(0);

export function readColumn(bytes: Uint8Array, rows: number, place?: ColumnPlace): Column {
  if (!place) {
    if (zeros.length < rows) zeros = new Uint8Array(rows);
    return zeros.subarray(0, rows);
  }
  const [offset, most] = place;
  if (most < 0x80) return bytes.subarray(offset, offset + rows);
  const Narrowest = most < 2 ** 16 ? Uint16Array : most < 2 ** 32 ? Uint32Array : Float64Array;
  const column = new Narrowest(rows);
  readVarints(bytes, offset, column);
  return column;
}

export function unzigzag(value: number): number {
  return value % 2 ? -(value + 1) / 2 : value / 2;
}
