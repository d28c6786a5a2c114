#include "worker/tensorboard/event_records.h"

#include <bit>

namespace octet::tensorboard {
namespace {

static_assert(std::endian::native == std::endian::little);

// The field numbers of TensorFlow's event.proto and summary.proto.
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
constexpr int kSummaryValue = 1;
enum ValueField { kTag = 1, kSimpleValue = 2 };
constexpr int kSessionStatus = 1;
constexpr int kSessionStart = 1;

template <typename Number>
std::string Bytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string Varint(uint64_t number) {
  std::string bytes;
  for (; number >= 128; number >>= 7) bytes += static_cast<char>(number | 128);
  return bytes + static_cast<char>(number);
}

// A field in Protocol Buffers' encoding, by its type.
std::string Integer(int field, int64_t value) { return Varint(field << 3) + Varint(value); }
std::string Double(int field, double value) { return Varint(field << 3 | 1) + Bytes(value); }
std::string Float(int field, float value) { return Varint(field << 3 | 5) + Bytes(value); }
std::string Nested(int field, const std::string& bytes) {
  return Varint(field << 3 | 2) + Varint(bytes.size()) + bytes;
}

// CRC-32C, rotated and offset as the format asks.
std::string Checksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78U);
  }
  return Bytes(std::rotr(~crc, 15) + 0xA282EAD8U);
}

std::string Record(double time, const std::string& fields) {
  const std::string event = Double(kWallTime, time) + fields;
  const std::string length = Bytes<uint64_t>(event.size());
  return length + Checksum(length) + event + Checksum(event);
}

}  // namespace

std::string OpeningRecords(double time) {
  return Record(time, Nested(kFileVersion, "brain.Event:2")) +
         Record(time, Nested(kSessionLog, Integer(kSessionStatus, kSessionStart)));
}

std::string ScalarsRecord(double time, int64_t step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary += Nested(kSummaryValue, Nested(kTag, tag) + Float(kSimpleValue, value));
  }
  return Record(time, Integer(kStep, step) + Nested(kSummary, summary));
}

}  // namespace octet::tensorboard
