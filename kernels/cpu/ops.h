#pragma once

#include "kernels/ops.h"

// The CPU's ops. kernels/backend.h has their contracts.

namespace octet::cpu {

void FillNormal(const Tensor& tensor, float deviation, uint64_t key);
void GatherRows(const Tensor& source, const Tensor& indices, const Tensor& out);
void EmbeddingBackward(const EmbeddingBackwardArgs& args);
void Cast(const Tensor& source, const Operand& out);
void TransposeFp8(const Tensor& source, const Tensor& out);
void Product(const ProductArgs& args);
void RmsNorm(const RmsNormArgs& args);
void RmsNormBackward(const RmsNormBackwardArgs& args);
void Rope(const RopeArgs& args);
void RopeBackward(const RopeBackwardArgs& args);
void Attention(const AttentionArgs& args);
void AttentionBackward(const AttentionArgs& forward, const Tensor& d_out, const Qkv& d_qkv);
void SwiGlu(const Tensor& gate_up, const Operand& out);
void SwiGluBackward(const SwiGluBackwardArgs& args);
void CrossEntropy(const CrossEntropyArgs& args);
void AddSum(const Tensor& tensor, Summand summand, double* total);
void AdamW(const AdamWArgs& args);

}  // namespace octet::cpu
