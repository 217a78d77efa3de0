#pragma once

#include <ballast/core/tensor.h>

#include <functional>
#include <mutex>

// Results whose kernels have not run yet, so that the next op can fuse them into its own. Such a tensor has
// its shape and options, and a recipe in place of values. The gate to memory runs the recipe when anybody
// wants those values, or is about to change one of its inputs. So nothing but timing tells it from any other
// tensor. Most recipes are in autograd/detail/fusion.
namespace ballast::detail {

class Capture;
class Storage;

struct Recipe {
  virtual ~Recipe() = default;
  // Writes the results that defer() was given.
  virtual void make(const Tensors& results) = 0;
  // The ops that it stands for, in a profile. With none, its kernels count for the op that needed them.
  virtual std::string name() const = 0;
};

// A tensor that takes memory only once it is written.
Tensor unallocated(const Shape& shape, const TensorOptions& options);
inline Tensor unallocated_like(const Tensor& x) { return unallocated(x.shape(), x.options()); }

// Whether fusion is on, and every write to these tensors will pass the gate. Some may be undefined.
bool may_defer(const Tensors& inputs);

// Leaves `results` to `recipe`, which runs at most once, and is dropped if they all die unread. It runs at
// once unless may_defer(inputs) holds, and every read of the results will pass the gate. Both lists may have
// undefined tensors. The recipe must not hold its results.
void defer(std::shared_ptr<Recipe> recipe, const Tensors& results, const Tensors& inputs);

// The program has asked for this result, so it is made even if nobody reads it: soon, and at the latest by
// settle_owed(). One that is `bulky` holds more memory than it will take, and waits only for the next.
void owe(const Tensor& result, bool bulky = false);
// Another kernel has taken over the work, so the result is made only on demand.
void waive(const Tensor& result);

// Whether `x` waits for a recipe, and the end of that wait.
bool is_deferred(const Tensor& x);
void settle(const Tensor& x);
// Makes what this thread owes.
void settle_owed();
// Makes this thread's results on the GPU, since a Graph's work does not pass the gate. Of other threads' it
// makes only those that a replay of `graph` would disturb or need.
void settle_gpu(const Capture* graph = nullptr);
// Drops the results of this thread's capture, which has failed.
void abandon_gpu();

// A recipe that has not run, and that no other thread can run while this lives.
template <class R>
struct Pending {
  std::unique_lock<std::recursive_mutex> lock{};
  std::shared_ptr<R> recipe{};

  explicit operator bool() const { return recipe != nullptr; }
  R* operator->() const { return recipe.get(); }
};

Pending<Recipe> any_recipe_of(const Tensor& x);

// The recipe of `x`, if it is an R that this thread has deferred, and `x` is a whole result in any shape.
template <class R>
Pending<R> recipe_of(const Tensor& x) {
  Pending<Recipe> any = any_recipe_of(x);
  std::shared_ptr<R> recipe = std::dynamic_pointer_cast<R>(any.recipe);
  return recipe ? Pending<R>{std::move(any.lock), std::move(recipe)} : Pending<R>{};
}

// Calls `make` in place of the pending recipe of `result`. Results that have died are undefined there.
void make_instead(const Tensor& result, const std::function<void(const Tensors& results)>& make);

// Whether a recipe may write its result over this input, since nothing else can see it. It then passes the
// memory on.
bool is_spent(const Tensor& input);
void pass_memory(const Tensor& spent, const Tensor& result);

// For the gate: runs what must precede an access. Returns whether that is a recipe's write to its own result.
bool settle_before_access(Storage& storage, bool writing);

}  // namespace ballast::detail
