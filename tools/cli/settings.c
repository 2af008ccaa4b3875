/* tutti settings: prints the table of settings, as the Markdown that docs/settings.md holds, or the
 * values that are in force. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/environment.h"
#include "base/settings.h"
#include "tools/cli/commands.h"
#include "tools/common/support.h"

static const char usage[] =
    "usage: tutti settings [--current]\n"
    "\n"
    "Lists the variables that Tutti reads.\n"
    "\n"
    "  --current  list those that are set, in the environment or in an nccl.conf\n"
    "\n"
    "example: tutti settings | grep NCCL_\n";

static void print_value(const struct tutti_setting_entry *entry, int64_t value)
{
    const char *unit = " KMG";
    while (entry->kind == TUTTI_SETTING_BYTES && value > 0 && value % 1024 == 0 &&
           unit[1] != '\0') {
        value /= 1024;
        unit++;
    }
    printf("%" PRId64 "%.*s", value, *unit != ' ', unit);
}

/* The default comes in bold. */
static void print_choices(const struct tutti_setting_entry *entry)
{
    const char *word = entry->choices;
    for (int index = 0; *word != '\0'; index++) {
        int width = (int)strcspn(word, "|");
        const char *mark = index == entry->preset ? "**" : "";
        printf("%s%s%.*s%s", index > 0 ? ", " : "", mark, width, word, mark);
        word += width + (word[width] != '\0');
    }
}

static void print_values(const struct tutti_setting_entry *entry)
{
    if (entry->kind == TUTTI_SETTING_TEXT || entry->kind == TUTTI_SETTING_PARSED) {
        fputs(entry->kind == TUTTI_SETTING_TEXT ? "text" : entry->syntax, stdout);
        return;
    }
    if (entry->kind == TUTTI_SETTING_CHOICE) {
        print_choices(entry);
        return;
    }
    if (entry->kind == TUTTI_SETTING_SWITCH) {
        fputs("0 or 1", stdout);
    } else if (entry->least == INT64_MIN) {
        fputs("any integer", stdout);
    } else if (entry->most >= INT32_MAX) {
        printf("%" PRId64 " or more", entry->least);
    } else {
        print_value(entry, entry->least);
        fputs(" to ", stdout);
        print_value(entry, entry->most);
    }
    if (entry->preset != TUTTI_UNSET) {
        fputs(": **", stdout);
        print_value(entry, entry->preset);
        fputs("**", stdout);
    }
}

/* Prints the settings that are set. A bad one gets the warning or the error that init would give.
 */
static int print_current(void)
{
    struct tutti_settings settings;
    struct tutti_error error;
    tutti_environment_review();
    if (tutti_settings_read(&settings, &error) != TUTTI_OK) {
        die(EXIT_FAILURE, "%s", error.text);
    }
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        struct tutti_variable variable = tutti_setting_variable(setting);
        if (variable.text != NULL) {
            printf("%s=%s%s\n", variable.name, variable.text, variable.place);
        }
    }
    return 0;
}

int settings_command(int argc, char **argv)
{
    static const char *const agreements[] = {"own", "lowest", "highest", "strictest"};
    if (argc == 2 && strcmp(argv[1], "--current") == 0) {
        return print_current();
    }
    if (argc > 1) {
        bool help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
        fputs(usage, help ? stdout : stderr);
        return help ? 0 : EXIT_USAGE;
    }
    puts("| variable | values and **default** | if ranks differ | meaning |\n|---|---|---|---|");
    for (int setting = 0; setting < TUTTI_SETTINGS; setting++) {
        const struct tutti_setting_entry *entry = &tutti_setting_table[setting];
        printf("| `%s`", entry->name);
        if (entry->alias != NULL) {
            printf(", `%s`", entry->alias);
        }
        fputs(" | ", stdout);
        print_values(entry);
        printf(" | %s | %s |\n", agreements[entry->agreement], entry->help);
    }
    return 0;
}
