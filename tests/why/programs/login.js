// A service that hashes passwords on its event loop.
const {pbkdf2Sync} = require('crypto');
const {writeSync} = require('fs');

const MS = 1000000n;
const now = process.hrtime.bigint;
const hash = rounds => pbkdf2Sync('password', 'salt', rounds, 32, 'sha256');

hash(1);
const start = now();
const troubles = [start + 750n * MS, start + 1250n * MS];
let due = start + 20n * MS;

const timer = setInterval(() => {
    const begin = now();
    if (troubles.length && begin > troubles[0]) {
        troubles.shift();
        while (now() < begin + 120n * MS)
            hash(200);
    }
    const end = now();
    if (end - due > 40n * MS)
        writeSync(1, `late ${due} ${end}\n`);
    due = begin + 20n * MS > end ? begin + 20n * MS : end;
    if (end > start + 1600n * MS)
        clearInterval(timer);
}, 20);
