// Runs ptxas, unless the disk cache already has its answer.
#include "runtime/assemble.h"

#include "base/integer.h"
#include "base/text.h"
#include "runtime/cache.h"
#include "runtime/files.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

static const char *find_ptxas(Context *context) {
    const char *named = getenv("TILECC_PTXAS"), *path = getenv("PATH");
    if (named) return *named ? named : NULL;
    while (path && *path) {
        int length = (int)strcspn(path, ":");
        const char *candidate = format_string(context, "%.*s/ptxas", length, path);
        if (*path == '/' && !access(candidate, X_OK)) return candidate;
        path += length + (path[length] == ':');
    }
    return NULL;
}

// Page faults take up to a quarter of ptxas's time, so it is asked to keep its heap in huge pages. A user's own
// tunables stand, and a system without such pages ignores the request.
static char *const *environment_for_ptxas(Context *context) {
    if (getenv("GLIBC_TUNABLES")) return environ;
    int count = 0;
    while (environ && environ[count]) count++;
    char **variables = NEW_ARRAY(context, char *, count + 2);
    for (int i = 0; i < count; i++) variables[i] = environ[i];
    variables[count] = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=8388608";
    return variables;
}

static bool run_to_end(char *const *command, char *const *environment, const char *log_path) {
    posix_spawn_file_actions_t actions;
    pid_t child;
    int status = 1;
    if (posix_spawn_file_actions_init(&actions)) return false;
    bool started = !posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_path, O_WRONLY | O_CREAT, 0600) &&
                   !posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO) &&
                   !posix_spawn(&child, command[0], &actions, NULL, command, environment);
    posix_spawn_file_actions_destroy(&actions);
    while (started && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return status == 0;
}

static bool holds(const Assembly *assembly, uint64_t offset, uint64_t bytes) {
    return offset <= assembly->bytes && bytes <= assembly->bytes - offset;
}

// ptxas exits with 0 when the disk has no room for all its output. An ELF file says where each of its parts ends.
static bool is_cut_short(const Assembly *assembly) {
    Elf64_Ehdr header;
    if (memcmp(assembly->cubin, ELFMAG, assembly->bytes < SELFMAG ? assembly->bytes : SELFMAG) != 0) return false;
    if (!holds(assembly, 0, sizeof header)) return true;
    memcpy(&header, assembly->cubin, sizeof header);
    if (!holds(assembly, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr)) ||
        !holds(assembly, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)))
        return true;
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section;
        memcpy(&section, (const char *)assembly->cubin + header.e_shoff + i * sizeof section, sizeof section);
        if (section.sh_type == SHT_PROGBITS && !holds(assembly, section.sh_offset, section.sh_size)) return true;
    }
    return false;
}

static bool run_ptxas(Context *context, const char *ptxas, const char *ptx, const char *arch, Assembly *assembly) {
    const char *parent = getenv("TMPDIR");
    char *folder = (char *)format_string(context, "%s/tilecc-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(folder)) {
        assembly->log = format_string(context, "ptxas has no folder to work in: %s", strerror(errno));
        return false;
    }
    const char *input = format_string(context, "%s/kernel.ptx", folder),
               *output = format_string(context, "%s/kernel.cubin", folder);
    const char *log = format_string(context, "%s/log", folder);
    const char *command[] = {ptxas, "-v", "-lineinfo", "-arch", arch, input, "-o", output, NULL};
    bool succeeded = file_write(context, input, ptx, strlen(ptx)) &&
                     run_to_end((char *const *)command, environment_for_ptxas(context), log);
    size_t length;
    assembly->cubin = succeeded ? file_read(context, output, &assembly->bytes) : NULL;
    assembly->log = file_read(context, log, &length);
    if (!assembly->log || !length)
        assembly->log = succeeded ? "" : format_string(context, "%s could not be run", ptxas);
    if (assembly->cubin && is_cut_short(assembly))
        *assembly =
            (Assembly){.log = format_string(context, "its output in %s was cut short; is the disk full?", folder)};
    unlink(input);
    unlink(output);
    unlink(log);
    rmdir(folder);
    return assembly->cubin;
}

// An entry is the log, its terminator, and the machine code.
static bool recall(Context *context, const Digest *key, Assembly *assembly) {
    size_t bytes;
    const char *entry = cache_get(context, key, &bytes);
    if (!entry || strlen(entry) >= bytes) return false;
    size_t skipped = strlen(entry) + 1;
    *assembly = (Assembly){duplicate(context, entry + skipped, bytes - skipped), bytes - skipped, entry};
    return !is_cut_short(assembly);
}

static void remember(Context *context, const Digest *key, const Assembly *assembly) {
    Text entry = {.context = context};
    text_append(&entry, assembly->log, strlen(assembly->log) + 1);
    text_append(&entry, assembly->cubin, assembly->bytes);
    cache_put(context, key, entry.data, entry.length);
}

bool assemble(Context *context, const char *ptx, const char *arch, Assembly *assembly) {
    const char *ptxas = find_ptxas(context);
    struct stat file;
    if (!ptxas || stat(ptxas, &file)) {
        assembly->log = ptxas ? format_string(context, "%s: %s", ptxas, strerror(errno))
                              : "there is no ptxas on PATH or in TILECC_PTXAS";
        return false;
    }
    const char *inputs = format_string(context, "%s %lld %lld -v -lineinfo -arch %s\n%s", ptxas,
                                       (long long)file.st_size, (long long)file.st_mtime, arch, ptx);
    Digest key = digest_of(inputs, strlen(inputs));
    if (recall(context, &key, assembly)) return true;
    if (!run_ptxas(context, ptxas, ptx, arch, assembly)) return false;
    remember(context, &key, assembly);
    return true;
}

Assembly assemble_variant(Context *context, const Program *program, const Variant *variant) {
    Assembly assembly;
    if (!assemble(context, variant->ptx, program->target->name, &assembly))
        fail_as(context, FAULT_SYSTEM, NOWHERE, "%s cannot be assembled: %s", program->name, assembly.log);
    return assembly;
}

const char *assembler_notes(Context *context, const char *log) {
    Text notes = {.context = context};
    while (*log) {
        int length = (int)strcspn(log, "\n");
        const char *line = format_string(context, "%.*s", length, log), *remark = strstr(line, ": ");
        if (strstr(line, "Potential Performance Loss") || strstr(line, " is injected "))
            text_printf(&notes, "%s\n", remark ? remark + 2 : line);
        log += length + (log[length] == '\n');
    }
    return text_string(&notes);
}

static int number_after(const char *text, const char *marker) {
    const char *at = text ? strstr(text, marker) : NULL;
    return at ? (int)strtol(at + strlen(marker), NULL, 10) : 0;
}

static int resident_blocks(const Stage *stage, int registers, const Target *target) {
    enum { QUARTER_REGISTERS = 16384, RESERVED_SHARED = 1024 };
    int64_t warps = ceil_div(stage->threads, 32);
    int64_t by_registers = 4 * (QUARTER_REGISTERS / (32 * round_up(max64(registers, 1), 8))) / warps;
    int64_t by_shared =
        (target->shared_limit + RESERVED_SHARED) / (round_up(stage->shared_bytes, 128) + RESERVED_SHARED);
    int64_t by_threads = min64(target->resident_warps / warps, target->resident_blocks);
    return (int)min64(by_registers, min64(by_shared, by_threads));
}

Usage assembler_usage(Context *context, const char *log, const Stage *stage, const Target *target) {
    const char *heading = format_string(context, "Function properties for %s\n", stage->name);
    int registers = number_after(strstr(log, heading), "Used ");
    return (Usage){registers, number_after(log, heading), resident_blocks(stage, registers, target)};
}
