/* What a plugin exports. It links nothing of Ingot's. <ingot/plugin.h> wraps this for C++. */
#ifndef INGOT_PLUGIN_C_H
#define INGOT_PLUGIN_C_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C99 */
#include <ingot/ingot_c.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every release loads the plugins of its own version and of earlier ones. */
enum { INGOT_PLUGIN_VERSION = 1 };

/* One node. Nothing in it outlives the call, and its inputs and attributes must not be written to. Later
 * versions may add fields at its end. */
typedef struct ingot_call {
  const ingot_attribute* attributes;
  size_t attribute_count;
  const ingot_tensor* inputs;
  size_t input_count;
  ingot_tensor* outputs;
  size_t output_count;
  void* stream; /* For `cuda`, the CUstream to queue its work on. */
} ingot_call;

/* Returns NULL, or a message that stays valid until the thread's next call. It may be called from several threads at
 * once, and must depend on nothing but `call`. */
typedef const char* (*ingot_operator_function)(const ingot_call* call);

typedef struct ingot_operator {
  const char* name; /* "domain::Name", or a name alone, which matches in any domain. */
  size_t output_count;
  ingot_operator_function shapes; /* Sets each output's type, rank and shape. The inputs have no data. */
  ingot_operator_function host;
  ingot_operator_function cuda; /* May be NULL. */
} ingot_operator;

typedef struct ingot_plugin {
  int32_t version; /* INGOT_PLUGIN_VERSION */
  const ingot_operator* operators;
  size_t operator_count;
} ingot_plugin;

/* The plugin defines this. */
INGOT_C_API const ingot_plugin* ingot_get_plugin(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif
