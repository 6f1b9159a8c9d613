#include "weft/tool.hpp"

int main(int argc, char** argv) { return weft::run_tool(argc, argv); }
