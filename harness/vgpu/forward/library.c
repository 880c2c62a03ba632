// A library whose every export jumps through a table. `build.rs` defines SONAME and EXPORTS, and appends the EXPORT lines.

// The fallback, and then one target for each export. An export with no target calls the fallback with its index.
__attribute__((visibility("hidden"))) const void* table[1 + EXPORTS];

const void** kernelproof_forward_table(void) { return table; }

// Under `kernelproof exec` the virtual GPU is preloaded beside this library, and fills the table before the program's
// own constructors register their kernels. Elsewhere this function may be absent, and `install` fills the table.
extern void kernelproof_link(const char* soname, const void** table) __attribute__((weak));

__attribute__((constructor)) static void start(void) {
    if (kernelproof_link) kernelproof_link(SONAME, table);
}

// The jump touches only scratch registers, so it serves any signature.
#if defined(__linux__) && defined(__x86_64__)
#define JUMP(index)                                 \
    "mov table + 8 + 8 * " #index "(%rip), %r11\n"  \
    "test %r11, %r11\n"                             \
    "jz 2f\n"                                       \
    "jmp *%r11\n"                                   \
    "2: mov $" #index ", %edi\n"                    \
    "jmp *table(%rip)\n"
#elif defined(__linux__) && defined(__aarch64__)
#define JUMP(index)                                 \
    "adrp x17, table\n"                             \
    "add x17, x17, :lo12:table\n"                   \
    "ldr x16, [x17, 8 + 8 * " #index "]\n"          \
    "cbnz x16, 2f\n"                                \
    "mov x0, " #index "\n"                          \
    "ldr x16, [x17]\n"                              \
    "2: br x16\n"
#else
#error "the virtual GPU needs Linux on x86_64 or aarch64"
#endif

#define EXPORT(name, index) \
    __asm__(".pushsection .text\n.balign 4\n.globl " #name "\n.type " #name ", %function\n" #name ":\n" JUMP(index) ".popsection");
