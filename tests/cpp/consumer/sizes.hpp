#pragma once

// test.cmake edits this.
constexpr int kTile = 128;
