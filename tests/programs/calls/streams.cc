/* Work for libstdc++, which is linked in from Debian's archive, with exceptions thrown inside it.
 */
#include <iostream>
#include <map>
#include <sstream>
#include <string>

int main()
{
    std::map<std::string, double> sums;
    for (int i = 0; i < 200; i++) {
        std::ostringstream text;
        text << (i % 5 ? "" : "x") << i / 8.0;
        try {
            sums[text.str().substr(i % 7)] += std::stod(text.str());
            std::istringstream again("none");
            again.exceptions(std::ios::failbit);
            if (i % 9 == 0)
                again >> sums["read"];
        } catch (const std::exception &error) {
            sums[error.what()]++;
        }
    }
    for (const auto &sum : sums)
        std::cout << sum.first << ' ' << sum.second << '\n';
}
