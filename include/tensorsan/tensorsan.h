/* The C API of tensorsan: load a model, run it, and check it for numerical faults. See docs/c-api.md.
 *
 * - A function that can fail returns a status. NULL means success; any other must be freed.
 * - A handle that comes through an `out` parameter is yours to free, in any order. On failure it is NULL.
 * - A const pointer that an accessor returns lives as long as the handle that it came from.
 * - Every `free` takes NULL. An accessor given NULL, or a position past the end, returns 0 or NULL.
 * - A callback must not throw, or jump out.
 */
#ifndef TENSORSAN_TENSORSAN_H
#define TENSORSAN_TENSORSAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define TENSORSAN_API __attribute__((visibility("default")))
#define TENSORSAN_FALLIBLE TENSORSAN_API __attribute__((warn_unused_result))
#else
#define TENSORSAN_API
#define TENSORSAN_FALLIBLE
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Of the library that is loaded: "0.1.0". */
TENSORSAN_API const char* tensorsan_version(void);

/* ---- Status ---- */

typedef struct tensorsan_status tensorsan_status;

typedef int32_t tensorsan_code;
enum {
  TENSORSAN_OK = 0,
  TENSORSAN_INVALID = 1,     /* A damaged file, an input that does not fit, or a misuse of this API. */
  TENSORSAN_UNSUPPORTED = 2, /* Valid, but not implemented. */
  TENSORSAN_LIMIT = 3,       /* Past a limit, such as memory. */
  TENSORSAN_FAULT = 4,       /* A fault in the model stopped the run. Its findings say more. */
  TENSORSAN_CANCELLED = 5,
  TENSORSAN_INTERNAL = 6 /* A bug in tensorsan. */
};

/* For NULL, these give TENSORSAN_OK and "". The remedy may be empty. */
TENSORSAN_API tensorsan_code tensorsan_status_code(const tensorsan_status* status);
TENSORSAN_API const char* tensorsan_status_message(const tensorsan_status* status);
TENSORSAN_API const char* tensorsan_status_remedy(const tensorsan_status* status);
TENSORSAN_API void tensorsan_status_free(tensorsan_status* status);

/* ---- Tensors: dense and row-major. Many threads may read one at once. ---- */

typedef struct tensorsan_tensor tensorsan_tensor;

/* The numbers are those of ONNX's TensorProto.DataType. */
typedef int32_t tensorsan_type;
enum {
  TENSORSAN_UNKNOWN = 0,
  TENSORSAN_FLOAT32 = 1,
  TENSORSAN_UINT8 = 2,
  TENSORSAN_INT8 = 3,
  TENSORSAN_UINT16 = 4,
  TENSORSAN_INT16 = 5,
  TENSORSAN_INT32 = 6,
  TENSORSAN_INT64 = 7,
  TENSORSAN_STRING = 8,
  TENSORSAN_BOOL = 9,
  TENSORSAN_FLOAT16 = 10,
  TENSORSAN_FLOAT64 = 11,
  TENSORSAN_UINT32 = 12,
  TENSORSAN_UINT64 = 13,
  TENSORSAN_BFLOAT16 = 16,

  /* An element of these takes a whole byte, and lies in its lowest bits. */
  TENSORSAN_FLOAT8E4M3FN = 17,
  TENSORSAN_FLOAT8E4M3FNUZ = 18,
  TENSORSAN_FLOAT8E5M2 = 19,
  TENSORSAN_FLOAT8E5M2FNUZ = 20,
  TENSORSAN_UINT4 = 21,
  TENSORSAN_INT4 = 22,
  TENSORSAN_FLOAT4E2M1 = 23,
  TENSORSAN_FLOAT8E8M0 = 24,
  TENSORSAN_UINT2 = 25,
  TENSORSAN_INT2 = 26,
  TENSORSAN_FLOAT6E2M3 = 27,
  TENSORSAN_FLOAT6E3M2 = 28
};

/* "float32". */
TENSORSAN_API const char* tensorsan_type_name(tensorsan_type type);

/* Filled with zeros, or with empty strings. A scalar has rank 0, and needs no `shape`. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_tensor_create(tensorsan_type type, const int64_t* shape,
                                                             size_t rank, tensorsan_tensor** out);

/* Copies `count` strings, one for each element. Without `lengths`, each ends at its first zero byte. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_tensor_create_strings(const int64_t* shape, size_t rank,
                                                                     const char* const* strings,
                                                                     const size_t* lengths, size_t count,
                                                                     tensorsan_tensor** out);

typedef void (*tensorsan_deallocator)(void* data, void* context);

/* Uses the caller's memory, with no copy. It must be aligned to one element, and hold exactly `byte_size`.
 *
 * The deallocator is called exactly once, on any thread, when nothing uses the memory any more. If this call
 * fails or the tensor is empty, that is before it returns.
 *
 * Without a deallocator the memory is only borrowed. It is never written, and must stay valid until the
 * tensor is freed and every run that it feeds has ended. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_tensor_wrap(tensorsan_type type, const int64_t* shape,
                                                           size_t rank, void* data, size_t byte_size,
                                                           tensorsan_deallocator deallocator, void* context,
                                                           tensorsan_tensor** out);

TENSORSAN_API void tensorsan_tensor_free(tensorsan_tensor* tensor);

TENSORSAN_API tensorsan_type tensorsan_tensor_type(const tensorsan_tensor* tensor);
TENSORSAN_API size_t tensorsan_tensor_rank(const tensorsan_tensor* tensor);
TENSORSAN_API const int64_t* tensorsan_tensor_shape(const tensorsan_tensor* tensor);
TENSORSAN_API size_t tensorsan_tensor_size(const tensorsan_tensor* tensor);      /* In elements. */
TENSORSAN_API size_t tensorsan_tensor_byte_size(const tensorsan_tensor* tensor); /* 0 for strings. */

/* NULL for strings. The first call on a growing cache copies it, and gives NULL if memory runs out. */
TENSORSAN_API const void* tensorsan_tensor_data(const tensorsan_tensor* tensor);

/* Likewise, but first moves the elements to new memory if they are shared or borrowed, which ends the life of
 * earlier pointers to them. Stop writing before the tensor feeds a run. */
TENSORSAN_API void* tensorsan_tensor_mutable_data(tensorsan_tensor* tensor);

/* The string at a row-major position, followed by a zero byte. `length` may be NULL. */
TENSORSAN_API const char* tensorsan_tensor_string(const tensorsan_tensor* tensor, size_t position,
                                                  size_t* length);

/* ---- Sessions: a loaded model. Many threads may use one at once. ---- */

typedef struct tensorsan_session tensorsan_session;
typedef struct tensorsan_session_options tensorsan_session_options;

TENSORSAN_FALLIBLE tensorsan_status* tensorsan_session_options_create(tensorsan_session_options** out);
TENSORSAN_API void tensorsan_session_options_free(tensorsan_session_options* options);

/* The threads that work on one run. The default, 0, means one for each core that the process may use. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_session_options_set_threads(tensorsan_session_options* options,
                                                                           int32_t threads);

/* Where a model that is loaded from memory has its external data. By default it may have none. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_session_options_set_data_folder(
    tensorsan_session_options* options, const char* folder);

/* Which entry point to load, of a model that has several. The default, "", means the usual one. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_session_options_set_signature(
    tensorsan_session_options* options, const char* name);

/* `options` may be NULL. The path is a model's file, or a SavedModel's folder. The model is copied. Its
 * external weight files are mapped, so they must not be rewritten in place. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_session_load_file(const char* path,
                                                                 const tensorsan_session_options* options,
                                                                 tensorsan_session** out);
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_session_load_bytes(const void* bytes, size_t size,
                                                                  const tensorsan_session_options* options,
                                                                  tensorsan_session** out);

/* Its runs and their outputs stay valid. */
TENSORSAN_API void tensorsan_session_free(tensorsan_session* session);

/* An input or an output, as the model declares it, or a part of a sequence, a map or an optional. The
 * variables that a session keeps between runs are not listed. */
typedef struct tensorsan_port tensorsan_port;

TENSORSAN_API size_t tensorsan_session_input_count(const tensorsan_session* session);
TENSORSAN_API size_t tensorsan_session_output_count(const tensorsan_session* session);
TENSORSAN_API const tensorsan_port* tensorsan_session_input(const tensorsan_session* session,
                                                            size_t position);
TENSORSAN_API const tensorsan_port* tensorsan_session_output(const tensorsan_session* session,
                                                             size_t position);

TENSORSAN_API const char* tensorsan_port_name(const tensorsan_port* port);
TENSORSAN_API tensorsan_type tensorsan_port_type(const tensorsan_port* port);
TENSORSAN_API bool tensorsan_port_is_optional(const tensorsan_port* port); /* It may be left out. */
TENSORSAN_API bool tensorsan_port_has_shape(const tensorsan_port* port);
TENSORSAN_API size_t tensorsan_port_rank(const tensorsan_port* port);
TENSORSAN_API const int64_t* tensorsan_port_shape(const tensorsan_port* port); /* -1 for an open size. */
TENSORSAN_API const char* tensorsan_port_size_name(const tensorsan_port* port, size_t axis); /* Or "". */

/* ---- Runs: one use of a session. One thread sets it up and starts it, once. Any thread may then wait for
 * it and, when it has ended, read its results. ---- */

typedef struct tensorsan_run tensorsan_run;

TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_create(const tensorsan_session* session,
                                                          tensorsan_run** out);

/* If the run is under way, first cancels it and waits for it. */
TENSORSAN_API void tensorsan_run_free(tensorsan_run* run);

/* The tensor stays yours, and may be freed at once. The run only reads it, and no output shares its memory,
 * unless it is a growing cache. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_set_input(tensorsan_run* run, const char* name,
                                                             const tensorsan_tensor* tensor);

/* Gives the tensor up, even if this call fails: do not use or free it again. If nothing else shares its
 * memory, a run that does not check may write an output there. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_give_input(tensorsan_run* run, const char* name,
                                                              tensorsan_tensor* tensor);

/* An output that joins new rows to an input, such as a decoder's keys and values, may come back as a growing
 * cache. Given as that input of the next run, it grows in place. Off by default, and while checking. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_set_grow_caches(tensorsan_run* run, bool grow);

/* Whether to run under the sanitizer. Off by default. The five settings after it matter only if it is on. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_set_check(tensorsan_run* run, bool check);

/* Runs a float32 model as if it were TENSORSAN_FLOAT16 or TENSORSAN_BFLOAT16. TENSORSAN_UNKNOWN undoes that.
 */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_set_check_as(tensorsan_run* run, tensorsan_type type);

/* Whether a constant beyond that type's range is clamped (the default), or becomes infinite. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_set_check_clamp(tensorsan_run* run, bool clamp);

/* A range fault is an error if it moves an output by this share of its largest value. By default 0.01. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_set_check_tolerance(tensorsan_run* run, double tolerance);

/* For a long-lived session: an alarm that proved harmless is diagnosed again only now and then. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_set_check_mute(tensorsan_run* run, bool mute);

/* Whether to check the gradient too. The loss scales are in the report. Off by default. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_set_check_backward(tensorsan_run* run, bool backward);

/* Runs on this thread. A check that finds errors still succeeds, unless one of them stops the run. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_execute(tensorsan_run* run);

/* Called exactly once when a started run has ended, however it ended, on a thread of the library or on one
 * that waits for the run. `status` is lent for the call. It may read the results, start other runs, and free
 * the run if nobody else will use it. */
typedef void (*tensorsan_callback)(tensorsan_run* run, const tensorsan_status* status, void* context);

/* Returns at once. `callback` may be NULL, and is not called if this call fails. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_start(tensorsan_run* run, tensorsan_callback callback,
                                                         void* context);

/* Returns how the run ended, once its callback has returned. In the callback itself, it returns at once. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_wait(tensorsan_run* run);
TENSORSAN_API bool tensorsan_run_has_ended(const tensorsan_run* run);

/* Asks the run to end with TENSORSAN_CANCELLED before its next step. Safe at any time, from any thread, and
 * in a signal handler. A run that is nearly over may still succeed. */
TENSORSAN_API void tensorsan_run_cancel(tensorsan_run* run);

/* Each output can be taken once. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_take_output(tensorsan_run* run, const char* name,
                                                               tensorsan_tensor** out);

/* ---- Findings: errors, which harm an output, and then notes, which do not. ---- */

typedef struct tensorsan_finding tensorsan_finding;

TENSORSAN_API size_t tensorsan_run_finding_count(const tensorsan_run* run);
TENSORSAN_API size_t tensorsan_run_error_count(const tensorsan_run* run);
TENSORSAN_API const tensorsan_finding* tensorsan_run_finding(const tensorsan_run* run, size_t position);

/* All findings, as `tensorsan check` prints them. NULL until the run has ended, or if memory runs out. */
TENSORSAN_API const char* tensorsan_run_report_text(const tensorsan_run* run);
TENSORSAN_API const char* tensorsan_run_report_json(const tensorsan_run* run);

TENSORSAN_API bool tensorsan_finding_is_error(const tensorsan_finding* finding);
TENSORSAN_API const char* tensorsan_finding_kind(
    const tensorsan_finding* finding); /* "nan", as in the JSON. */

/* Raw text from the model's file. The last two may be empty. */
TENSORSAN_API const char* tensorsan_finding_node(const tensorsan_finding* finding);
TENSORSAN_API const char* tensorsan_finding_op(const tensorsan_finding* finding);
TENSORSAN_API const char* tensorsan_finding_source(const tensorsan_finding* finding); /* "model.py:42". */

/* Sentences that are safe to print. */
TENSORSAN_API const char* tensorsan_finding_message(const tensorsan_finding* finding);
TENSORSAN_API const char* tensorsan_finding_effect(const tensorsan_finding* finding);
TENSORSAN_API const char* tensorsan_finding_remedy(const tensorsan_finding* finding);

/* Where the first faulty element is, and its value. They return false if the finding has none. */
TENSORSAN_API bool tensorsan_finding_index(const tensorsan_finding* finding, const int64_t** index,
                                           size_t* rank);
TENSORSAN_API bool tensorsan_finding_value(const tensorsan_finding* finding, double* value);

/* ---- Tapes: gradients through runs. A tape knows a tensor by its handle, until that is given to
 * tensorsan_tensor_mutable_data. Many threads may use one at once. ---- */

typedef struct tensorsan_tape tensorsan_tape;

TENSORSAN_FALLIBLE tensorsan_status* tensorsan_tape_create(tensorsan_tape** out);
TENSORSAN_API void tensorsan_tape_free(tensorsan_tape* tape);

/* Follows a float tensor through the runs that come after. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_tape_watch(tensorsan_tape* tape,
                                                          const tensorsan_tensor* tensor);

/* If the tape follows an input of the run, it copies the inputs, and follows the float outputs. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_run_set_tape(tensorsan_run* run, tensorsan_tape* tape);

/* Gives a tensor in `out` for each source: the gradient of the sum of the targets' elements, times those of
 * their cotangents. A cotangent that is NULL stands for ones, and `cotangents` itself may be NULL. */
TENSORSAN_FALLIBLE tensorsan_status* tensorsan_tape_gradients(const tensorsan_tape* tape,
                                                              const tensorsan_tensor* const* targets,
                                                              const tensorsan_tensor* const* cotangents,
                                                              size_t target_count,
                                                              const tensorsan_tensor* const* sources,
                                                              size_t source_count, tensorsan_tensor** out);

#ifdef __cplusplus
}
#endif

#endif
