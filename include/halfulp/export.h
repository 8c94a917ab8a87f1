#pragma once

// Marks what the shared library exports.
#define HALFULP_API __attribute__((visibility("default")))
