#pragma once

#include <cstddef>

#include <ingot/error.h>

struct OrtApiBase;
struct OrtEpFactory;
struct OrtLogger;
struct OrtStatus;

/// For libingot_ort.so alone; it is not part of the API.
extern "C" INGOT_API OrtStatus* ingot_ort_factories(const OrtApiBase* base, OrtEpFactory** factories, std::size_t room,
                                                    std::size_t* count) noexcept;
