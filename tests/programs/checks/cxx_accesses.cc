// Cases for `-e accesses` and for lost blocks, in C++.
#include "cases.h"

#include <map>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

struct Counted {
    int count, forgotten;
    Counted() : count(0)
    {
    }
    ~Counted()
    {
        hide(this);
    }
};

void *volatile kept;

// clang-format off
CASE(overrun, past_vector) { std::vector<int> numbers(5); use(numbers.data()[NUMBER(5)]); }
CASE(overrun, past_array) { char *text = new char[7]; hide(text)[7] = 1; delete[] text; }
CASE(use_after_free, stale_element) { std::vector<int> numbers(1); int *first = (int *)hide(&numbers[0]); numbers.resize(NUMBER(100)); use(*first); }
CASE(use_after_free, stale_text) { const char *text = hide(std::string(100, 'a').c_str()); use(*text); }
CASE(uninitialised_read, forgotten_member) { Counted *one = (Counted *)hide(new Counted); use(one->forgotten); delete one; }
CASE(mismatched_free, array_deleted_as_one) { delete (int *)hide(new int[4]); }
CASE(lost, never_deleted) { hide(new Counted); }

CASE(clean, kept_array_of_objects) { kept = new Counted[3]; }
CASE(clean, copied_objects) { std::vector<Counted> many; for (int i = 0; i < 20; i++) many.emplace_back(); std::vector<Counted> copy = many; use(copy[19].count); }
CASE(clean, empty_optionals) { std::vector<std::optional<long>> many(5); many.resize(NUMBER(50)); use(many[2].has_value()); }
CASE(clean, containers) { std::map<std::string, std::vector<bool>> map; for (int i = 0; i < 99; i++) map[std::to_string(i % 9)].push_back(i & 1); use(map["3"][2]); }
CASE(clean, streams) { std::stringstream stream; stream << std::string(600, 'a') << ' ' << 1.5; std::string word; stream >> word; use(word[599]); }
CASE(clean, thrown) { try { throw std::runtime_error(std::string(50, 'a')); } catch (const std::exception &error) { use(error.what()[49]); } }
// clang-format on
