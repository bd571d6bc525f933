// Reads a digit in ONNX Runtime, with Ingot as its provider: classify_ort libingot_ort.so examples/digits/model.onnx
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

constexpr std::string_view kSeven = "..#####......##......#....#####....###.....##......#......##....";

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: classify_ort libingot_ort.so MODEL.onnx\n", stderr);
    return 2;
  }
  Ort::Env environment;
  environment.DisableTelemetryEvents();
  environment.RegisterExecutionProviderLibrary("ingot", argv[1]);

  // Ingot's first device is a GPU, if there is one.
  const std::vector<Ort::ConstEpDevice> devices = environment.GetEpDevices();
  const auto device = std::find_if(devices.begin(), devices.end(), [](const Ort::ConstEpDevice& each) {
    return std::string_view(each.EpName()) == "IngotExecutionProvider";
  });
  if (device == devices.end()) throw std::runtime_error("the library offers no device");
  Ort::SessionOptions options;
  const std::unordered_map<std::string, std::string> for_ingot{{"shapes", "batch=1"}};
  options.AppendExecutionProvider_V2(environment, {*device}, for_ingot);
  // With this, a node that Ingot does not take is an error.
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  Ort::Session session(environment, argv[2], options);

  const std::array<std::int64_t, 4> shape{1, 1, 8, 8};
  Ort::Value image = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  std::transform(kSeven.begin(), kSeven.end(), image.GetTensorMutableData<float>(),
                 [](char pixel) { return pixel == '#' ? 1.0F : 0.0F; });
  const char* input = "images";
  const char* output = "probabilities";
  const std::vector<Ort::Value> results = session.Run({}, &input, &image, 1, &output, 1);

  const auto* first = results[0].GetTensorData<float>();
  std::printf("read %td on %s\n", std::max_element(first, first + 10) - first, device->EpMetadata().GetValue("device"));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
