/*
 * Runs the commands in /job, then hands what they wrote to the host. It is the guest's init, or is
 * started by a system's own init under the name stint-job.
 *
 * /job is a run of NUL-terminated words, with a word holding only a newline after each command.
 * guest.py describes the commands. Results leave through memory: they are copied into marked pages,
 * which the host finds in the file that backs the guest's RAM. That needs no driver, so it works on
 * any kernel, and is far quicker than an emulated serial line.
 */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_COMMANDS = 512,
    MAX_WORDS = 256,
    PAGE_BYTES = 4096,
    PAGE_HEADER_BYTES = 32
};
enum {
    NOBODY = 65534,
    INPUT_MTIME_S = 1000000000
};

static struct command {
    pid_t pid;
    int running;
    long long start_us;
} commands[MAX_COMMANDS];
static int command_count;
static pid_t last_background;

static void die(const char *what)
{
    fprintf(stderr, "%s: %s\n", what, strerror(errno));
    exit(127);
}

static long long clock_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static long long timeval_us(struct timeval time)
{
    return time.tv_sec * 1000000LL + time.tv_usec;
}

/* Commands built in, since foreign guests have no shell or tools. Each runs in a child. */

static void builtin_cat(char **argv)
{
    static char buffer[65536];
    for (argv++; *argv; argv++) {
        int fd = open(*argv, O_RDONLY);
        ssize_t size = -1;
        while (fd >= 0 && (size = read(fd, buffer, sizeof buffer)) > 0)
            fwrite(buffer, 1, (size_t)size, stdout);
        if (size < 0)
            die(*argv);
        close(fd);
    }
}

static int list_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type;
    if (walk->level == 1)
        puts(path + walk->base);
    return 0;
}

static void builtin_ls(char **argv)
{
    if (nftw(argv[1], list_entry, 16, FTW_PHYS) != 0)
        die(argv[1]);
}

static void builtin_write(char **argv)
{
    int fd = open(argv[1], O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (fd < 0 || write(fd, argv[2], strlen(argv[2])) < 0)
        die(argv[1]);
}

static void builtin_sleep(char **argv)
{
    long long us = (long long)(strtod(argv[1], NULL) * 1e6);
    struct timespec time = {us / 1000000, (long)(us % 1000000) * 1000};
    nanosleep(&time, NULL);
}

static void builtin_await(char **argv)
{
    while (access(argv[1], F_OK) != 0)
        usleep(10000);
}

static void builtin_kill(char **argv)
{
    if (kill(atoi(argv[2]), -atoi(argv[1])) != 0)
        die("kill");
}

static void builtin_mount(char **argv)
{
    mkdir(argv[2], 0755);
    if (mount("none", argv[2], argv[1], 0, argv[3]) != 0)
        die("mount");
}

static void builtin_insmod(char **argv)
{
    if (syscall(SYS_finit_module, open(argv[1], O_RDONLY), argv[2] ? argv[2] : "", 0) != 0)
        die(argv[1]);
}

/* Prints what kind of kernel this is, by the best way of recording that it offers. */
static void builtin_kind(char **argv)
{
    (void)argv;
    long long first_us = clock_us(CLOCK_THREAD_CPUTIME_ID), next_us;
    while ((next_us = clock_us(CLOCK_THREAD_CPUTIME_ID)) == first_us)
        continue;
    mount("none", "/sys/kernel/debug", "debugfs", 0, NULL);
    if (access("/sys/kernel/tracing", F_OK) == 0 || access("/sys/kernel/debug/tracing", F_OK) == 0)
        puts("ftrace");
    else if (access("/proc/sys/kernel/perf_event_paranoid", F_OK) == 0)
        puts("perf");
    else if (next_us - first_us >= 900)
        puts("coarse");
    else
        puts(access("/proc/self/sched", F_OK) == 0 ? "debug" : "bare");
}

static const struct builtin {
    const char *name;
    void (*run)(char **argv);
} builtins[] = {
    {"cat", builtin_cat},     {"ls", builtin_ls},         {"write", builtin_write},
    {"sleep", builtin_sleep}, {"await", builtin_await},   {"kill", builtin_kill},
    {"mount", builtin_mount}, {"insmod", builtin_insmod}, {"kind", builtin_kind},
};

static void run_builtin(char **argv)
{
    for (size_t i = 0; i < sizeof builtins / sizeof *builtins; i++) {
        if (strcmp(argv[0], builtins[i].name) == 0) {
            builtins[i].run(argv);
            exit(0);
        }
    }
}

/* Running the job. */

static int open_result(int index, const char *suffix)
{
    char path[64];
    snprintf(path, sizeof path, "/results/%d.%s", index, suffix);
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
}

static void attach_console(void)
{
    int fd = open(access("/dev/ttyAMA0", F_OK) == 0 ? "/dev/ttyAMA0" : "/dev/ttyS0", O_RDWR);
    ioctl(fd, TIOCSCTTY, 1);
    for (int stream = 0; stream < 3; stream++)
        dup2(fd, stream);
    close(fd);
}

static void become_command(int index, char **argv)
{
    setsid();
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    dup2(null, 0);
    dup2(open_result(index, "out"), 1);
    dup2(open_result(index, "err"), 2);
    for (;; argv++) {
        if (!*argv)
            exit(0);
        if (strchr(*argv, '='))
            putenv(*argv);
        else if (strcmp(*argv, "console") == 0)
            attach_console();
        else if (strcmp(*argv, "nobody") != 0)
            break;
        else if (setgid(NOBODY) != 0 || setuid(NOBODY) != 0)
            die("nobody");
    }
    run_builtin(argv);
    execvp(argv[0], argv);
    die(argv[0]);
}

/* Reaps children, orphans included, until command `index` has ended. */
static void wait_for(int index)
{
    while (commands[index].running) {
        int status;
        struct rusage usage;
        pid_t pid = wait4(-1, &status, 0, &usage);
        for (int i = 0; i < command_count; i++) {
            if (commands[i].pid != pid || !commands[i].running)
                continue;
            commands[i].running = 0;
            int fd = open_result(i, "status");
            dprintf(fd, "%d %d %lld %lld %ld", (int)pid,
                    WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                    clock_us(CLOCK_MONOTONIC) - commands[i].start_us,
                    timeval_us(usage.ru_utime) + timeval_us(usage.ru_stime), usage.ru_maxrss);
            close(fd);
        }
    }
}

/* Replaces "$!" and "$N" in a word with a process id. */
static char *expand(char *word)
{
    char *dollar = strchr(word, '$'), *rest, *expanded;
    if (!dollar || !dollar[1] || !strchr("!0123456789", dollar[1]))
        return word;
    pid_t pid = last_background;
    if (dollar[1] == '!')
        rest = dollar + 2;
    else
        pid = commands[strtoul(dollar + 1, &rest, 10) % MAX_COMMANDS].pid;
    if (asprintf(&expanded, "%.*s%d%s", (int)(dollar - word), word, (int)pid, rest) < 0)
        die("asprintf");
    return expanded;
}

static void run_command(char **argv, int argc)
{
    int index = command_count++;
    int background = strcmp(argv[argc - 1], "&") == 0;
    argv[argc - background] = NULL;
    if (!argv[0])
        return;
    if (strcmp(argv[0], "wait") == 0) {
        for (int i = 0; i < index; i++)
            if (!argv[1] || commands[i].pid == atoi(argv[1]))
                wait_for(i);
        return;
    }
    commands[index].start_us = clock_us(CLOCK_MONOTONIC);
    pid_t pid = fork();
    if (pid == 0)
        become_command(index, argv);
    commands[index].pid = pid;
    commands[index].running = 1;
    if (background)
        last_background = pid;
    else
        wait_for(index);
}

static void run_job(void)
{
    FILE *job = fopen("/job", "re");
    if (!job)
        die("/job");
    static char text[1 << 18];
    size_t size = fread(text, 1, sizeof text - 1, job);
    fclose(job);

    char *argv[MAX_WORDS + 1];
    int argc = 0;
    for (char *word = text; word < text + size; word += strlen(word) + 1) {
        if (strcmp(word, "\n") != 0 && argc < MAX_WORDS) {
            argv[argc++] = expand(word);
        } else if (argc > 0 && command_count < MAX_COMMANDS) {
            run_command(argv, argc);
            argc = 0;
        }
    }
    kill(-1, SIGKILL);
    for (int i = 0; i < command_count; i++)
        wait_for(i);
}

/* Handing files to the host: "SIZE PATH\0" and the contents of each, cut into numbered pages. */

static void send_bytes(const char *bytes, size_t size)
{
    static char *page;
    static size_t used = PAGE_BYTES;
    static unsigned page_count;
    while (size > 0) {
        if (used == PAGE_BYTES) {
            page =
                mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (page == MAP_FAILED)
                die("mmap");
            /* In two parts, so that the whole mark is nowhere else in memory. snprintf leaves a
             * copy on the stack, which now and then lies at the start of a page. */
            char *rest = stpcpy(page, "stint-");
            sprintf(rest, "result-page %010u", page_count++);
            used = PAGE_HEADER_BYTES;
        }
        size_t part = size < PAGE_BYTES - used ? size : PAGE_BYTES - used;
        memcpy(page + used, bytes, part);
        used += part;
        bytes += part;
        size -= part;
    }
}

static int send_file(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)type, (void)walk;
    static char buffer[65536];
    if (!S_ISREG(info->st_mode) || info->st_mtime == INPUT_MTIME_S)
        return 0;
    int header = snprintf(buffer, sizeof buffer, "%lld %s", (long long)info->st_size, path);
    send_bytes(buffer, (size_t)header + 1);
    int fd = open(path, O_RDONLY);
    /* Exactly the size that was announced, even if something still writes to the file. */
    for (off_t left = info->st_size; left > 0; left -= (off_t)sizeof buffer) {
        size_t size = left < (off_t)sizeof buffer ? (size_t)left : sizeof buffer;
        if (read(fd, buffer, size) != (ssize_t)size)
            die(path);
        send_bytes(buffer, size);
    }
    close(fd);
    return 0;
}

static int mark_as_input(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    struct timeval times[2] = {{INPUT_MTIME_S, 0}, {INPUT_MTIME_S, 0}};
    return utimes(path, times);
}

static void mount_all(void)
{
    mount("none", "/proc", "proc", 0, NULL);
    mount("none", "/sys", "sysfs", 0, NULL);
    mount("none", "/dev", "devtmpfs", 0, NULL);
    chmod("/dev/null", 0666);
    mkdir("/dev/shm", 01777);
    mount("none", "/dev/shm", "tmpfs", 0, NULL);
    mkdir("/dev/pts", 0755);
    mount("none", "/dev/pts", "devpts", 0, NULL);
}

int main(int argc, char **argv)
{
    (void)argc;
    argv[0] = basename(argv[0]);
    if (getpid() == 1) {
        mount_all();
    } else if (strcmp(argv[0], "stint-job") != 0) {
        /* Started through a link in /bin, by a program under test. */
        run_builtin(argv);
        return 127;
    }
    setenv("PATH", "/work:/bin:/usr/bin", 1);
    if (chdir("/work") != 0)
        die("/work");
    nftw("/work", mark_as_input, 16, FTW_PHYS);

    run_job();

    nftw("/results", send_file, 16, FTW_PHYS);
    nftw("/work", send_file, 16, FTW_PHYS);
    send_bytes("end", sizeof "end");
    puts("stint-guest: done");
    fflush(stdout);
    for (;;)
        pause();
}
