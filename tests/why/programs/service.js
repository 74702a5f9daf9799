// A timer of 10 ms in Node.js:  node service.js parse|child|healthy
const scene = process.argv[2];
const text = scene === 'parse' ? `[${'{"id":1,"tags":["a","b"]},'.repeat(15000)}0]` : '';
let turn = 0;
setInterval(() => {
  const begin = process.hrtime.bigint();
  if (++turn % 70 === 0 && scene === 'parse') JSON.parse(text);
  if (turn % 70 === 0 && scene === 'child') require('child_process').spawnSync('/bin/sleep', ['0.2']);
  const end = process.hrtime.bigint();
  if (end - begin > 50000000n) require('fs').writeSync(1, `late ${begin} ${end}\n`);
  if (turn === 160) process.exit(0);
}, 10);
