#include "tools/bench/report.h"
#include "tools/common/support.h"
#include "tools/proof/documents.h"
#include "tools/proof/verdict.h"
#include "tools/topo/topo.h"

static void write_trial(FILE *file, const char *name, const struct trial *trial, const char *off)
{
    fprintf(file, "\n  {\"name\": \"%s\", \"outcome\": \"%s\", \"checked\": %d, \"seconds\": %.1f",
            name, outcome_names[trial->outcome], trial->calls, trial->seconds);
    print_json_field(file, "cause", trial->cause);
    print_json_field(file, "turned_off_by", off);
    fputc('}', file);
}

void proof_write_json(FILE *file, const struct proof *proof)
{
    struct conclusion conclusion = proof_conclude(proof);
    fprintf(file, "{\"version\": 1, \"tutti\": \"" TUTTI_VERSION "\", \"seconds\": %.1f",
            proof->seconds);
    print_json_field(file, "host", proof->host);
    print_json_field(file, "date", proof->date);
    fputs(",\n\"topology\": ", file);
    topo_print_json(file, &proof->machine);
    fputs(", \"checks\": ", file);
    findings_print_json(file, &proof->findings);
    fputs(", \"trials\": [", file);
    for (int index = 0; index < PATHS; index++) {
        write_trial(file, paths[index].name, &proof->trials[index], paths[index].off);
        fputc(',', file);
    }
    write_trial(file, "the benchmark", &proof->benchmark, "");
    fputs("\n], \"benchmark\": ", file);
    if (proof->benchmark.outcome == PASSED) {
        report_json(file, &proof->agenda, &proof->board);
    } else {
        fputs("null", file);
    }
    fprintf(file, ", \"verdict\": {\"sound\": %s", conclusion.is_sound ? "true" : "false");
    print_json_field(file, "text", conclusion.text);
    print_json_field(file, "settings", conclusion.settings);
    fputs("}}\n", file);
}
