/* libraries ROWS: work for SQLite, zlib and bzip2, which are linked in from Debian's archives.
 * It has no fractions, since Valgrind rounds a long double otherwise. */
#include <bzlib.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

static char text[1 << 20], packed[1 << 20], unpacked[1 << 20];
static unsigned used;

static int take_row(void *unused, int count, char **values, char **names)
{
    (void)unused, (void)names;
    for (int i = 0; i < count && used < sizeof text - 1000; i++)
        used += (unsigned)snprintf(text + used, 1000, "%s|", values[i] ? values[i] : "");
    return 0;
}

static int query(int rows)
{
    sqlite3 *database;
    char *script = sqlite3_mprintf(
        "create table t(id integer primary key, name text, share integer);"
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < %d)"
        "  insert into t select i, printf('%%x-%%d', i * 7919 %% 1000, i), i / 7 from n;"
        "create index by_name on t(name);"
        "update t set share = abs(share * 3 - 50) where name like '%%a%%';"
        "select substr(name, 1, 2), count(*), sum(share), json_array(min(id), max(id))"
        "  from t group by 1;"
        "select a.name, b.share, rank() over (order by b.share) from t a join t b on a.id = b.id + "
        "1"
        "  order by 1 limit 2000;",
        rows);
    int failure = sqlite3_open(":memory:", &database);
    failure = failure ? failure : sqlite3_exec(database, script, take_row, NULL, NULL);
    sqlite3_free(script);
    sqlite3_close(database);
    return failure;
}

int main(int count, char **arguments)
{
    uLongf zlib_size = sizeof packed, size = sizeof unpacked;
    unsigned bzip2_size = sizeof packed, room = sizeof unpacked;
    if (count < 2 || query(atoi(arguments[1])) ||
        compress2((Bytef *)packed, &zlib_size, (Bytef *)text, used, 9) ||
        uncompress((Bytef *)unpacked, &size, (Bytef *)packed, zlib_size) ||
        BZ2_bzBuffToBuffCompress(packed, &bzip2_size, unpacked, (unsigned)size, 9, 0, 0) ||
        BZ2_bzBuffToBuffDecompress(unpacked, &room, packed, bzip2_size, 0, 0))
        return 1;
    printf("%u %lu %u %d\n%s\n", used, zlib_size, bzip2_size, memcmp(text, unpacked, used), text);
    return 0;
}
