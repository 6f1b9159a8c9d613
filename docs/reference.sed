# Prepares a header for Doxygen.

# Users never write the inline namespace.
s/weft::inline v1/weft/

# The comment that opens a header documents the file.
1s#^// #/// \\file\n/// #
1,/^#pragma once/s#^//( |$)#///\1#
