#include <ballast/autograd/tape.h>
#include <ballast/core/base/strings.h>
#include <ballast/core/detail/check.h>
#include <ballast/core/detail/lineage.h>
#include <ballast/core/detail/tensor_lists.h>
#include <ballast/core/runtime/tensor_impl.h>
#include <ballast/layers/detail/shape_log.h>
#include <ballast/layers/detail/traced_module.h>
#include <ballast/layers/detail/unlisted_child.h>
#include <ballast/layers/module.h>

#include <algorithm>
#include <set>

namespace ballast {

using namespace detail;

namespace {

// Whose default forward() is calling forward_many().
thread_local const Module* delegating_module = nullptr;
thread_local int call_depth = 0;

// Sets a variable while it lives.
template <class T>
class Assigned {
 public:
  Assigned(T& variable, T value) : variable_(variable), before_(std::exchange(variable, value)) {}
  Assigned(const Assigned&) = delete;
  ~Assigned() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

// Calls that nest deeply may be those of a module that holds itself, which a walk finds.
int deeper(Module& module) {
  if (call_depth % 128 == 127) module.for_each_module([](const std::string&, Module&) {});
  return call_depth + 1;
}

void announce(Module& module) {
  if (UseObserver::current == nullptr) return;
  NamedTensors state = module.state();
  for (auto& [name, x] : state) name = text(module_type(module), ".", name);
  UseObserver::current->entered(state);
}

}  // namespace

Tensor detail::only_output(const Tensors& outputs) {
  expect(outputs.size() == 1, "Module", "expected one output, got ", outputs.size(),
         "; call() returns them all");
  return outputs[0];
}

void Members::parameter(const std::string& name, const Tensor& x) {
  if (x.defined()) parameters_.emplace_back(name, x);
}

void Members::buffer(const std::string& name, const Tensor& x) {
  if (x.defined()) buffers_.emplace_back(name, x);
}

Tensor Module::forward(const Tensor& x) {
  const Assigned<const Module*> delegating(delegating_module, this);
  return only_output(forward_many({x}));
}

Tensors Module::forward_many(const Tensors& inputs) {
  if (delegating_module == this)
    fail(module_type(*this), "cannot be called, since it defines neither forward() nor forward_many()");
  if (inputs.size() != 1) fail(module_type(*this), "expected one input, got ", inputs.size());
  return {forward(inputs[0])};
}

Tensor Module::operator()(const Tensor& x) {
  const Assigned<int> depth(call_depth, deeper(*this));
  warn_if_eval_missed(*this);
  const TracedModule traced(*this);
  announce(*this);
  if (hooks_.empty()) return ShapeLog::note(*this, forward(x));
  return only_output(after_forward({forward(x)}));
}

Tensors Module::call(const Tensors& inputs) {
  const Assigned<int> depth(call_depth, deeper(*this));
  warn_if_eval_missed(*this);
  const TracedModule traced(*this);
  announce(*this);
  return after_forward(forward_many(inputs));
}

Tensors Module::after_forward(Tensors outputs) {
  for (const auto& entry : std::vector(hooks_)) {  // a hook may add another
    const auto hook = entry.lock();
    if (!hook) continue;
    const auto protect = [&] {
      for (const Tensor& y : outputs) {
        if (y.defined()) impl(y).storage->precious = true;
      }
    };
    protect();
    (*hook)(outputs);
    protect();
  }
  ShapeLog::note_all(*this, outputs);
  return outputs;
}

HookHandle Module::add_hook(ForwardHook hook) {
  const auto shared = std::make_shared<ForwardHook>(std::move(hook));
  std::erase_if(hooks_, [](const auto& old) { return old.expired(); });
  hooks_.emplace_back(shared);
  return HookHandle(shared);
}

bool Module::has_hooks() const {
  return std::any_of(hooks_.begin(), hooks_.end(), [](const auto& hook) { return !hook.expired(); });
}

Members Module::own_members() {
  Members list;
  members(list);
  return list;
}

void Module::walk(const std::string& prefix, const std::function<void(const std::string&, Module&)>& visit,
                  std::vector<const Module*>& path) {
  if (std::find(path.begin(), path.end(), this) != path.end())
    fail(module_type(*this), "holds itself, under the prefix '", prefix, "'");
  visit(prefix, *this);
  path.push_back(this);
  for (const auto& [name, child] : own_members().children_)
    child->walk(name.empty() ? prefix : prefix + name + ".", visit, path);
  path.pop_back();
}

void Module::for_each_module(const std::function<void(const std::string&, Module&)>& visit) {
  std::vector<const Module*> path;
  walk("", visit, path);
}

Module& Module::submodule(const std::string& name) {
  const std::string wanted = name.empty() ? name : name + ".";
  Module* found = nullptr;
  std::string parent;  // the longest prefix of `wanted` that there is
  std::vector<std::string> prefixes;
  for_each_module([&](const std::string& prefix, Module& module) {
    if (prefix == wanted && found == nullptr) found = &module;
    if (wanted.starts_with(prefix) && prefix.size() > parent.size()) parent = prefix;
    prefixes.push_back(prefix);
  });
  if (found != nullptr) return *found;
  std::vector<std::string> nearby;
  prefixes.erase(std::unique(prefixes.begin(), prefixes.end()), prefixes.end());
  for (const std::string& prefix : prefixes) {
    if (prefix.starts_with(parent) && prefix.size() > parent.size() &&
        prefix.find('.', parent.size()) + 1 == prefix.size())
      nearby.push_back(prefix.substr(0, prefix.size() - 1));
  }
  fail("Module::submodule", "expected the name of a module", nearby.empty() ? "" : ", such as ",
       list_text(nearby), "; got '", name, "'");
}

std::vector<std::pair<std::string, bool*>> Module::named_flags() {
  std::vector<std::pair<std::string, bool*>> found;
  for_each_module([&](const std::string& prefix, Module& module) {
    for (const auto& [name, flag] : module.own_members().flags_) found.emplace_back(prefix + name, flag);
  });
  return found;
}

NamedTensors Module::collect(bool parameters, bool buffers, bool ties) {
  NamedTensors found;
  std::set<const TensorImpl*> seen;
  for_each_module([&](const std::string& prefix, Module& module) {
    const Members list = module.own_members();
    for (const auto& [name, x] : list.parameters_) note_parameter(x, prefix + name);
    for (const auto& [wanted, tensors] :
         {std::pair{parameters, &list.parameters_}, {buffers, &list.buffers_}}) {
      for (const auto& [name, x] : *tensors) {
        if (wanted && (ties || seen.insert(&impl(x)).second)) found.emplace_back(prefix + name, x);
      }
    }
  });
  return found;
}

NamedTensors detail::state_with_ties(Module& module) { return module.collect(true, true, true); }

Tensors Module::parameters() { return without_names(named_parameters()); }

Module& Module::convert(const std::function<TensorOptions(const Tensor&)>& wanted) {
  std::vector<std::pair<Tensor, Tensor>> moves;  // all are made before any takes effect
  for (const auto& [name, x] : state()) {
    if (wanted(x) != x.options()) moves.emplace_back(x, x.detach().to(wanted(x)));
  }
  for (const auto& [x, moved] : moves) rebind(x, moved);
  return *this;
}

Module& Module::to(Device device) {
  return convert([=](const Tensor& x) { return TensorOptions{x.dtype(), device, x.layout()}; });
}

Module& Module::to(DType dtype) {
  expect(dtype == DType::Float32 || dtype == DType::Float64, "Module::to",
         "expected float32 or float64, got ", dtype,
         "; for half precision, keep the module in float32 and convert its input");
  return convert([=](const Tensor& x) {
    return TensorOptions{is_floating(x.dtype()) ? dtype : x.dtype(), x.device(), x.layout()};
  });
}

Module& Module::to(Layout layout) {
  return convert([=](const Tensor& x) {
    return TensorOptions{x.dtype(), x.device(), x.rank() == 4 || x.rank() == 5 ? layout : x.layout()};
  });
}

void Module::train(bool on) {
  for_each_module([=](const std::string&, Module& module) { module.training_ = on; });
}

void Module::zero_grad() {
  for (const Tensor& parameter : parameters()) parameter.zero_grad();
}

void Module::requires_grad_(bool wanted) {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(wanted);
}

void Module::reset_parameters() {
  const NoGrad paused;
  const Assigned<int> depth(call_depth, deeper(*this));
  for (const auto& [name, child] : own_members().children_) child->reset_parameters();
  initialize();
}

}  // namespace ballast
