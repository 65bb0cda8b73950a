#pragma once

#include <cstdint>
#include <vector>

#include "base/function_ref.h"
#include "ir/graph.h"
#include "ops/registry.h"

// The operators of a graph that has been placed on devices: see docs/devices.md. Any other node of such a
// graph runs on the host.
namespace tensorsan {

// Launch(captures...) means what its one region means. The nodes in it run on `device`.
struct Launch {
  static constexpr OpInfo kInfo{
      .name = "Launch", .min_operands = 0, .max_operands = kAnyNumber, .max_results = kAnyNumber};
  int64_t device = 0;
  void Describe(AttributeVisitor& attributes);
  void InferWithRegions(Node& node) const;
  void VerifyRegions(const Node& node) const;
};

// Transfer(value) gives a copy in the memory of `device`. No value passes between devices in another way.
struct Transfer {
  static constexpr OpInfo kInfo{.name = "Transfer", .flow = Flow::kMove, .accepts_unranked = true};
  int64_t device = 0;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const { return {in[0].element, in[0].shape}; }
  void Evaluate(Tensors in, Tensor& out) const;
};

// Replicate(captures...) shares the rows of the captures in `split` among copies of its one region, and joins
// their results along axis 0. Operands that cannot be shared go whole to one replica.
struct Replicate {
  static constexpr OpInfo kInfo{
      .name = "Replicate", .min_operands = 0, .max_operands = kAnyNumber, .max_results = kAnyNumber};
  int64_t replicas = 1;

  // One list for each replica, end to end. In the region, a device's number is a position in such a list.
  std::vector<int64_t> devices;
  std::vector<int64_t> split;

  int64_t width() const { return std::ssize(devices) / replicas; }
  std::vector<int64_t> DevicesOf(int64_t replica) const;

  // The rows that the operands have to share. Zero if none is split, or if they disagree.
  int64_t RowsOf(const std::vector<Tensor>& operands) const;

  // The operands of each replica that has a share. They lie in the memory of the whole.
  std::vector<std::vector<Tensor>> Cut(const std::vector<Tensor>& operands,
                                       const std::vector<int64_t>& shares) const;

  // The reference: equal shares, one after another.
  std::vector<Tensor> Run(const std::vector<Tensor>& operands,
                          FunctionRef<std::vector<Tensor>(std::vector<Tensor>)> run_region) const;

  void Describe(AttributeVisitor& attributes);
  void InferWithRegions(Node& node) const;
  void VerifyRegions(const Node& node) const;
};

// In proportion to `strengths`, and at least one each. There must be that many rows.
std::vector<int64_t> ShareRows(int64_t rows, const std::vector<int64_t>& strengths);

// Throws a kShape error unless each part has its share of rows, and they are otherwise alike.
Tensor JoinRows(const std::vector<Tensor>& parts, const std::vector<int64_t>& shares,
                FunctionRef<Tensor(ElementType, Shape)> allocate);

void AddDeviceOps(OpList& list);

}  // namespace tensorsan
