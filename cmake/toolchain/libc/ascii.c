/* The agent never leaves the C locale. Standing in for these keeps 16 KB of musl's Unicode tables,
 * which fnmatch() would bring, out of it. */
#include <ctype.h>
#include <string.h>
#include <wctype.h>

static const struct {
    const char *name;
    int (*holds)(int);
} classes[] = {
    {"alnum", isalnum}, {"alpha", isalpha}, {"blank", isblank}, {"cntrl", iscntrl},
    {"digit", isdigit}, {"graph", isgraph}, {"lower", islower}, {"print", isprint},
    {"punct", ispunct}, {"space", isspace}, {"upper", isupper}, {"xdigit", isxdigit},
};

wctype_t wctype(const char *name)
{
    for (wctype_t i = 0; i < sizeof classes / sizeof *classes; i++)
        if (strcmp(name, classes[i].name) == 0)
            return i + 1;
    return 0;
}

int iswctype(wint_t character, wctype_t class)
{
    return class && character < 128 && classes[class - 1].holds((int)character);
}

wint_t towlower(wint_t character)
{
    return character < 128 ? (wint_t)tolower((int)character) : character;
}

wint_t towupper(wint_t character)
{
    return character < 128 ? (wint_t)toupper((int)character) : character;
}
