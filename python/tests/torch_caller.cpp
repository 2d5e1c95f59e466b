// Calls the hooks as PyTorch does, and says what it caught. With WITH_C10 it has PyTorch's classes.
#include <cstdint>
#include <stdexcept>
#include <string>

namespace c10
{
struct SourceLocation {
    const char *function, *file;
    uint32_t line;
};

struct Error : std::exception {
    Error(SourceLocation where, std::string message);
    ~Error() override;
    const char *what() const noexcept override
    {
        return text.c_str();
    }
    std::string text;
};

struct OutOfMemoryError : Error {
    using Error::Error;
};
} // namespace c10

static int live_errors;

#ifdef WITH_C10
c10::Error::Error(SourceLocation, std::string message) : text(std::move(message))
{
    live_errors++;
}

c10::Error::~Error()
{
    live_errors--;
}
#endif

extern "C" const char *call(void *(*allocate)(size_t, int, void *), size_t bytes, int device)
{
    static std::string outcome;
    try {
        outcome = allocate(bytes, device, nullptr) ? "an address" : "NULL";
#ifdef WITH_C10
    } catch (const c10::OutOfMemoryError &error) {
        outcome = std::string("OutOfMemoryError: ") + error.what();
#endif
    } catch (const std::runtime_error &error) {
        outcome = std::string("runtime_error: ") + error.what();
    }
    return live_errors ? "an exception leaked" : outcome.c_str();
}
