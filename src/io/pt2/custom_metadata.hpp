// Keeps a frozen model's recipe in `graph_module.meta["custom"]`, the one place for such data that survives
// `torch.export.load` followed by `torch.export.save`. In a `Graph` the recipe is an attachment.
#pragma once

#include "io/pt2/pt2.hpp"

namespace weft::inline v1::detail {

/// The name of the attachment, and its key in the custom metadata.
inline constexpr const char* recipe_name = "weft.recipe";

namespace pt2 {

/// Moves the recipe, if there is one, from the JSON of a `graph_module` to the attachments of `graph`.
void take_recipe(Json& module, Graph& graph);

/// Moves the recipe, if there is one, from `attachments` to the JSON of a `graph_module`. If the user's custom metadata
/// is not a dictionary, the recipe stays where it is, and so becomes a file of the archive.
void store_recipe(Files& attachments, Json& module);

/// Gives `to` the program name and the module metadata of `from`, which is a later form of the same program.
Status copy_user_metadata(const Graph& from, Graph& to);

}  // namespace pt2
}  // namespace weft::inline v1::detail
