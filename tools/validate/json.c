/* Writes the report as JSON. */
#include "tools/bench/report.h"
#include "tools/common/support.h"
#include "tools/topo/topo.h"
#include "tools/validate/documents.h"
#include "tools/validate/verdict.h"

static void write_path_test(FILE *file, const char *name, const struct test_result *test,
                            const char *off)
{
    fprintf(file, "\n  {\"name\": \"%s\", \"outcome\": \"%s\", \"checked\": %d, \"seconds\": %.1f",
            name, outcome_names[test->outcome], test->calls, test->seconds);
    print_json_field(file, "cause", test->cause);
    print_json_field(file, "turned_off_by", off);
    fputc('}', file);
}

void validate_write_json(FILE *file, const struct validation *validation)
{
    struct conclusion conclusion = validate_conclude(validation);
    fprintf(file, "{\"version\": 1, \"tutti\": \"" TUTTI_VERSION "\", \"seconds\": %.1f",
            validation->seconds);
    print_json_field(file, "host", validation->host);
    print_json_field(file, "date", validation->date);
    fputs(",\n\"topology\": ", file);
    topo_print_json(file, &validation->machine);
    fputs(", \"checks\": ", file);
    findings_print_json(file, &validation->findings);
    fputs(", \"trials\": [", file);
    for (int index = 0; index < PATHS; index++) {
        write_path_test(file, paths[index].name, &validation->tests[index], paths[index].off);
        fputc(',', file);
    }
    write_path_test(file, "the benchmark", &validation->benchmark, "");
    fputs("\n], \"benchmark\": ", file);
    if (validation->benchmark.outcome == PASSED) {
        report_json(file, &validation->options, &validation->results);
    } else {
        fputs("null", file);
    }
    fprintf(file, ", \"verdict\": {\"sound\": %s", conclusion.is_sound ? "true" : "false");
    print_json_field(file, "text", conclusion.text);
    print_json_field(file, "settings", conclusion.settings);
    fputs("}}\n", file);
}
