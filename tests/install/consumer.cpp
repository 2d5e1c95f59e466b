/* A user's C++ program. It prints the library's version if an array works. */
#include <gpuctx/gpuctx.hpp>

#include <cstdio>

int main()
try {
    const std::vector<int> values = {1, 2, 3};
    gpuctxx::array<int> array(values.size());
    array.upload(values.data(), values.size());
    if (array.download() != values)
        return 1;
    std::puts(gpuctx_version());
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}
