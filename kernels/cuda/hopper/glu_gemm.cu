#include "kernels/cuda/hopper/dense_product.cuh"
#include "kernels/cuda/hopper/gemms.h"
#include "kernels/cuda/hopper/glu_inputs.cuh"

// A GLU, or its backward, as the epilogue of the GEMM that computes its input. The sums are first
// rounded to 16 bits, so the results are those of the two ops one after the other. These epilogues
// take as long as a main loop, so they run in ping-pong.

namespace octet::cuda::hopper {
namespace {

using ops::Activation;

// The kernels write FP8 exactly if their factors are FP8, and then in the left one's format.
template <typename F>
constexpr Output kOutputOf = F::kLeft == DType::kE4M3   ? Output::kE4M3
                             : F::kLeft == DType::kE5M2 ? Output::kE5M2
                             : F::kLeft == DType::kF16  ? Output::kF16
                                                        : Output::kBF16;

// A tile has 128 gates, and then the values that they multiply.
template <typename F, Activation kActivation>
struct Forward {
  using Factors = F;
  using Schedule = hopper::Schedule</*kIsPingPong=*/true, 4>;

  __device__ int Stages(int across) const {
    return product.Stages(across * kHalfCols, width + across * kHalfCols);
  }

  __device__ void Load(Producer<Schedule>& producer, int down, int across) const {
    product.Load<F>(producer, Schedule::FirstRow(down), across * kHalfCols,
                    width + across * kHalfCols);
  }

  __device__ void Compute(Consumer<F, Schedule>& consumer, int down, int across) const {
    const int row = Schedule::FirstRow(down);
    const int col = across * kHalfCols;
    OperandWriter<kOutputOf<F>> writer(out);
    product.Multiply</*kInPieces=*/false>(consumer, col, width + col);
    if (keeps_gate_up) consumer.Store(gate_up, row, col, width + col);
    GatesAndValues tile;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      tile[i / kStripVectors / 2][i / kStripVectors % 2][i % kStripVectors] =
          Packed<typename F::Half>::From(consumer.Vector(i)).Unpack();
    }
    const auto gated = [&](int part, int i) {
      return Gated<kActivation>(tile[part][0][i], tile[part][1][i]);
    };
    const int own = Schedule::CornerOf(0, row, col, width + col).col;
    if constexpr (IsFp8(F::kLeft)) {
      if (rounded) StoreRounded(consumer, tile, rounded, codes, row, own);
      consumer.StoreCodeStrips(out_values, row, own,
                               [&](int part, int i) { return writer.Encode(gated(part, i)); });
      writer.RecordWarp(/*is_first=*/row + own + consumer.first_row() == 0);
    } else {
#pragma unroll
      for (int part = 0; part < 2; ++part) {
        consumer.StoreStrip(out_values, row + part * kGroupRows, own,
                            [&](int i) { return gated(part, i); });
      }
    }
  }

  DenseProduct product;
  CUtensorMap gate_up, codes, out_values;
  ops::GateUpCodes rounded;
  Operand out;
  TileGrid tiles;
  int width;
  bool keeps_gate_up;
};

// A tile is the gradient of the GLU's result. Each warp loads its own gates and values.
template <typename F, Activation kActivation, typename Inputs>
struct Backward {
  using Factors = F;
  using Schedule = hopper::Schedule</*kIsPingPong=*/true, 2, 2>;
  using Consumer = hopper::Consumer<F, Schedule>;
  using Halves = Packed<typename F::Half>;
  using Writer = OperandWriter<kOutputOf<F>>;
  using OutWriter = OperandWriter<IsFp8(F::kLeft) ? Output::kE4M3 : kOutputOf<F>>;

  __device__ int Stages(int across) const {
    return product.Stages(across * kCols, across * kCols + kHalfCols);
  }

  __device__ void Load(Producer<Schedule>& producer, int down, int across) const {
    product.Load<F>(producer, Schedule::FirstRow(down), across * kCols, across * kCols + kHalfCols);
  }

  __device__ void Compute(Consumer& consumer, int down, int across) const {
    const int first = across * kCols;
    const auto corner = [&](int strip) {
      return Schedule::CornerOf(strip, Schedule::FirstRow(down), first, first + kHalfCols);
    };
    const auto load = [&](int strip) {
      const auto [row, col] = corner(strip);
      consumer.LoadInputs(gate_up, Inputs::kBytes, row, col, width + col);
    };
    // These load their scales while the tile is multiplied.
    Writer writer(d_gate_up);
    OutWriter out_writer(out ? out : d_gate_up);
    const Corner own = corner(Lane() % kStrips);
    Inputs in(rounded, {own.row + consumer.first_row(), own.col});
    load(0);
    product.Multiply</*kInPieces=*/false>(consumer, first, first + kHalfCols);

    // Unrolled, the loop would not fit the instruction cache, so the strips move to the front.
    Halves d_out[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i) d_out[i] = Halves::From(consumer.Vector(i));
    // The tile's second half may lie outside.
    const int stride = first + kHalfCols < width ? 1 : 2;
#pragma unroll 1
    for (int strip = 0; strip < kStrips; ++strip) {
      if (const auto [row, col] = corner(strip); col < width) {
        in.Take(consumer.AwaitInputs(), strip);
        if (strip + stride < kStrips) load(strip + stride);
        const auto gradients = [&](int i) {
          return GluGradients::Of<kActivation>(in.Vector(0, i), in.Vector(1, i), d_out[i].Unpack());
        };
        if constexpr (IsFp8(F::kLeft)) {
          WriteCodes(consumer, writer, out_writer, row, col, gradients);
        } else {
          WriteHalves(consumer, row, col, gradients);
        }
      }
#pragma unroll
      for (int i = kStripVectors; i < kVectors; ++i) d_out[i - kStripVectors] = d_out[i];
    }
    if constexpr (IsFp8(F::kLeft))
      writer.RecordWarp(/*is_first=*/corner(0).row + corner(0).col + consumer.first_row() == 0);
  }

  template <typename Gradients>
  __device__ void WriteHalves(Consumer& consumer, int row, int col, Gradients gradients) const {
    Halves d_up[kStripVectors], again[kStripVectors];
    consumer.StoreStrip(d_values, row, col, [&](int i) {
      const GluGradients results = gradients(i);
      d_up[i] = Halves::From(results.d_up);
      again[i] = Halves::From(results.out);
      return results.d_gate;
    });
    consumer.StoreStrip(d_values, row, width + col, [&](int i) { return d_up[i].Unpack(); });
    if (out) consumer.StoreStrip(out_values, row, col, [&](int i) { return again[i].Unpack(); });
  }

  template <typename Gradients>
  __device__ void WriteCodes(Consumer& consumer, Writer& writer, OutWriter& out_writer, int row,
                             int col, Gradients gradients) const {
    uint2 codes[3][kStripVectors];
#pragma unroll
    for (int i = 0; i < kStripVectors; ++i) {
      const GluGradients results = gradients(i);
      codes[0][i] = writer.Encode(results.d_gate);
      codes[1][i] = writer.Encode(results.d_up);
      codes[2][i] = out_writer.Encode(results.out);
    }

    const CodeTile tile(consumer.out_buffer(consumer.warpgroup() * 4), consumer.warp());
    tile.Sync();
#pragma unroll
    for (int strip = 0; strip < 3; ++strip) tile.Put(strip, codes[strip]);
    tile.Sync();
    const CodeTile::Share shares[] = {tile.Get(0), tile.Get(1), tile.Get(2)};
    tile.Write(shares[0], d_gate_up, row, col);
    tile.Write(shares[1], d_gate_up, row, width + col);
    tile.Write(shares[2], out, row, col);
  }

  DenseProduct product;
  // The last two are for 16 bits.
  CUtensorMap gate_up, d_values, out_values;
  ops::GateUpCodes rounded;
  Operand d_gate_up, out;
  TileGrid tiles;
  int width;
};

// Current scaling needs two passes over the sums. Under `deterministic` a recomputed GEMM must give
// the bits that it gave before, and it may run without its GLU.
bool Takes(const Launch& launch, const ops::Gemm& gemm, const Operand& result, int64_t width) {
  return launch.is_hopper && !launch.deterministic && result.fit_to == 0 && !gemm.addend &&
         result.dtype() == gemm.left.matrix.dtype && gemm.left.depth() <= LongestFp8Sum(gemm) &&
         result.rows() % Cooperative::kRows == 0 && width % kHalfCols == 0;
}

}  // namespace

bool TryRun(const Launch& launch, const ops::GemmThenGlu& op) {
  const ops::Gemm& gemm = op.gemm;
  const Operand& out = op.glu.out;
  const int width = out.cols();
  if (!Takes(launch, gemm, out, width)) return false;
  WithFactors<ops::GemmRole::kForward>(gemm, [&]<typename F>(F) {
    WithActivation(op.glu.activation, [&](auto activation) {
      using Problem = Forward<F, decltype(activation)::value>;
      using S = typename Problem::Schedule;
      Start(launch, Problem{DenseProduct(gemm, S::kLoadedRows),
                            StripMapOf(gemm.out),
                            StripMapOf(op.glu.rounded.codes),
                            StripMapOf(out.values),
                            op.glu.rounded,
                            out,
                            {S::TilesDown(out.rows()), width / kHalfCols},
                            width,
                            op.keeps_gate_up});
    });
  });
  Transpose(launch, out);
  return true;
}

bool TryRun(const Launch& launch, const ops::GemmThenGluBackward& op) {
  const ops::Gemm& gemm = op.gemm;
  const ops::GluBackward& glu = op.glu;
  const int width = gemm.out.cols;
  if (!Takes(launch, gemm, glu.d_gate_up, width)) return false;
  WithFactors<ops::GemmRole::kInputGradient>(gemm, [&]<typename F>(F) {
    WithActivation(glu.activation, [&](auto activation) {
      const auto start = [&]<typename Inputs>(std::type_identity<Inputs>, const Tensor& gate_up) {
        using Problem = Backward<F, decltype(activation)::value, Inputs>;
        using S = typename Problem::Schedule;
        Start(launch,
              Problem{DenseProduct(gemm, S::kLoadedRows),
                      StripMapOf(gate_up),
                      StripMapOf(glu.d_gate_up.values),
                      StripMapOf(glu.out.values),
                      glu.rounded,
                      glu.d_gate_up,
                      glu.out,
                      {S::TilesDown(gemm.out.rows), static_cast<int>(DivideUp(width, kCols))},
                      width});
      };
      if constexpr (IsFp8(F::kLeft)) {
        if (glu.rounded) return start(std::type_identity<RoundedInputs>{}, glu.rounded.codes);
      }
      start(std::type_identity<HalfInputs<typename F::Half>>{}, glu.gate_up);
    });
  });
  return true;
}

}  // namespace octet::cuda::hopper
