/* Reads one digit in C99: classify MODEL.onnx */
#include <stdio.h>
#include <stdlib.h>

#include <ingot/ingot_c.h>

static void check(ingot_status status) {
  if (status == INGOT_OK) return;
  fprintf(stderr, "%s\n", ingot_last_error());
  exit(1);
}

int main(int count, char** arguments) {
  static const char kSeven[] =
      "..#####."
      ".....##."
      ".....#.."
      "..#####."
      "...##..."
      "...#...."
      "..##...."
      "..#.....";
  float pixels[64];
  float probabilities[10];
  const ingot_tensor images = {.data = pixels, .type = INGOT_FLOAT32, .rank = 4, .shape = {1, 1, 8, 8}};
  const ingot_tensor results = {.data = probabilities, .type = INGOT_FLOAT32, .rank = 2, .shape = {1, 10}};
  ingot_engine* engine = NULL;
  ingot_context* context = NULL;
  int best = 0;

  if (count != 2) {
    fprintf(stderr, "usage: classify MODEL.onnx\n");
    return 2;
  }
  for (int i = 0; i < 64; ++i) pixels[i] = kSeven[i] == '#';

  check(ingot_build(arguments[1], NULL, &engine));
  check(ingot_context_create(engine, &context));
  check(ingot_context_set_input(context, "images", &images));
  check(ingot_context_set_output(context, "probabilities", &results));
  check(ingot_context_run(context));

  for (int digit = 1; digit < 10; ++digit) {
    if (probabilities[digit] > probabilities[best]) best = digit;
  }
  printf("read %d on %s\n", best, ingot_engine_device(engine));
  ingot_context_free(context);
  ingot_engine_free(engine);
  return 0;
}
