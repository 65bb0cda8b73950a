/* Runs and checks examples/text_classifier through the C API.
 *
 *   cc classify.c $(pkg-config --cflags --libs tensorsan) -o classify
 *   ./classify ../text_classifier/model.onnx
 */
#include <stdio.h>
#include <stdlib.h>
#include <tensorsan/tensorsan.h>

enum { kLength = 48, kVocabulary = 128, kRequests = 8 };

static void exit_on_failure(tensorsan_status* status) {
  if (status == NULL) return;
  fprintf(stderr, "error: %s\n  help: %s\n", tensorsan_status_message(status),
          tensorsan_status_remedy(status));
  tensorsan_status_free(status);
  exit(2);
}

static void free_tokens(void* data, void* context) {
  (void)context;
  free(data);
}

/* A run on a batch of made-up texts. The token 0 is padding, so the text `empty` has no words. */
static tensorsan_run* prepare(const tensorsan_session* session, int64_t texts, int64_t empty) {
  const int64_t shape[] = {texts, kLength};
  const size_t bytes = (size_t)texts * kLength * sizeof(int64_t);
  int64_t* tokens = malloc(bytes);
  if (tokens == NULL) exit(2);
  for (int64_t i = 0; i < texts * kLength; ++i)
    tokens[i] = i / kLength == empty ? 0 : 1 + i * 7 % (kVocabulary - 1);

  /* From here on, the library frees the tokens. */
  tensorsan_tensor* input;
  exit_on_failure(tensorsan_tensor_wrap(TENSORSAN_INT64, shape, 2, tokens, bytes, free_tokens, NULL, &input));
  tensorsan_run* run;
  exit_on_failure(tensorsan_run_create(session, &run));
  exit_on_failure(tensorsan_run_give_input(run, "tokens", input));
  return run;
}

static void classify(const tensorsan_session* session) {
  tensorsan_run* run = prepare(session, 1, -1);
  exit_on_failure(tensorsan_run_execute(run));
  const char* name = tensorsan_port_name(tensorsan_session_output(session, 0));
  tensorsan_tensor* output;
  exit_on_failure(tensorsan_run_take_output(run, name, &output));
  tensorsan_run_free(run);

  const float* values = tensorsan_tensor_data(output);
  printf("%s:", name);
  for (size_t i = 0; i < tensorsan_tensor_size(output); ++i) printf(" %.3f", values[i]);
  printf("\n");
  tensorsan_tensor_free(output);
}

static void check_an_empty_text(const tensorsan_session* session) {
  tensorsan_run* run = prepare(session, 3, 1);
  exit_on_failure(tensorsan_run_set_check(run, true));
  exit_on_failure(tensorsan_run_execute(run));
  for (size_t i = 0; i < tensorsan_run_error_count(run); ++i) {
    const tensorsan_finding* finding = tensorsan_run_finding(run, i);
    printf("%s at %s: %s\n", tensorsan_finding_kind(finding), tensorsan_finding_source(finding),
           tensorsan_finding_message(finding));
  }
  tensorsan_run_free(run);
}

static void note_the_end(tensorsan_run* run, const tensorsan_status* status, void* context) {
  (void)run;
  *(tensorsan_code*)context = tensorsan_status_code(status);
}

static void run_in_the_background(const tensorsan_session* session) {
  tensorsan_run* runs[kRequests];
  tensorsan_code ends[kRequests];
  for (int i = 0; i < kRequests; ++i) {
    runs[i] = prepare(session, 32, -1);
    exit_on_failure(tensorsan_run_start(runs[i], note_the_end, &ends[i]));
  }
  for (int i = 1; i < kRequests; i += 2) tensorsan_run_cancel(runs[i]);

  int ended = 0;
  for (int i = 0; i < kRequests; ++i) {
    tensorsan_status_free(tensorsan_run_wait(runs[i]));
    tensorsan_run_free(runs[i]);
    /* A cancellation may come too late. */
    ended += ends[i] == TENSORSAN_OK || (i % 2 == 1 && ends[i] == TENSORSAN_CANCELLED);
  }
  printf("%d of %d background runs ended as asked\n", ended, kRequests);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s examples/text_classifier/model.onnx\n", argv[0]);
    return 2;
  }
  tensorsan_session_options* options;
  exit_on_failure(tensorsan_session_options_create(&options));
  exit_on_failure(tensorsan_session_options_set_threads(options, 2));
  tensorsan_session* session;
  exit_on_failure(tensorsan_session_load_file(argv[1], options, &session));
  tensorsan_session_options_free(options);

  classify(session);
  check_an_empty_text(session);
  run_in_the_background(session);
  tensorsan_session_free(session);
  return 0;
}
